package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/narthex-dev/narthex/test/harness"
)

// terminalWith returns a new pseudo-terminal on which text has been typed.
func terminalWith(t *testing.T, text string) *os.File {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	t.Cleanup(func() { keyboard.Close() })
	harness.Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	harness.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	harness.Must(t, err)
	t.Cleanup(func() { terminal.Close() })
	_, err = keyboard.WriteString(text)
	harness.Must(t, err)
	return terminal
}

func TestOnlyAYesOnATerminalConfirms(t *testing.T) {
	for name, test := range map[string]struct {
		in   io.Reader
		want bool
	}{
		"y":            {terminalWith(t, "y\n"), true},
		"Yes":          {terminalWith(t, " Yes\n"), true},
		"no":           {terminalWith(t, "no\n"), false},
		"Enter":        {terminalWith(t, "\n"), false},
		"end of input": {terminalWith(t, "\x04"), false},
		"a pipe":       {strings.NewReader("yes\n"), false},
	} {
		cmd := &cobra.Command{}
		cmd.SetContext(t.Context())
		cmd.SetIn(test.in)
		cmd.SetErr(io.Discard)
		if err := confirm(cmd, "Go ahead?"); (err == nil) != test.want {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
