package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// confirm asks a question on the terminal, and returns nil for a yes. Without a terminal the answer is no.
func confirm(cmd *cobra.Command, question string) error {
	if in, isFile := cmd.InOrStdin().(interface{ Fd() uintptr }); !isFile || !term.IsTerminal(int(in.Fd())) {
		return errors.New("nothing was changed: there is no terminal to ask on, so pass --yes to go ahead")
	}
	yes, err := ask(cmd, question)
	if err != nil {
		return err
	}
	if !yes {
		return errors.New("nothing was changed")
	}
	return nil
}

// ask prints a question, and reports whether the next line of standard input says yes.
func ask(cmd *cobra.Command, question string) (bool, error) {
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", question)
	answer := make(chan string, 1)
	go func() { answer <- readLine(cmd.InOrStdin()) }()
	select {
	case <-cmd.Context().Done():
		return false, cmd.Context().Err()
	case line := <-answer:
		return slices.Contains([]string{"y", "yes"}, strings.ToLower(line)), nil
	}
}

func readLine(in io.Reader) string {
	lines := bufio.NewScanner(in)
	lines.Scan()
	return strings.TrimSpace(lines.Text())
}
