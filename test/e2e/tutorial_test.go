//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/test/harness"
)

// tutorialStep matches a block of commands, and the excerpt of their output if one follows.
var tutorialStep = regexp.MustCompile("(?ms)^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?")

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestTheTutorialRunsAsWritten(t *testing.T) {
	page, err := os.ReadFile(harness.Root("docs", "tutorial.md"))
	harness.Must(t, err)
	dir := t.TempDir()
	harness.Must(t, os.CopyFS(dir+"/examples", os.DirFS(harness.Root("examples"))))
	run := func(commands string) harness.Outcome {
		// The file carries exported variables from one step to the next, as a reader's shell would.
		cmd := command(t, "bash", "-eo", "pipefail", "-c", "touch env; . ./env; trap 'export -p >env' EXIT\n"+commands)
		cmd.Dir = dir
		return harness.Try(t, cmd)
	}
	defer run("narthex lab down --dir lab")

	steps := tutorialStep.FindAllStringSubmatch(string(page), -1)
	if len(steps) < 10 {
		t.Fatalf("found only %d steps", len(steps))
	}
	for _, step := range steps {
		commands, excerpt := step[1], step[2]
		if excerpt == "" {
			if outcome := run(commands); outcome.Status != 0 {
				t.Fatalf("%s\n%+v", commands, outcome)
			}
			continue
		}
		// A step that shows something can be repeated, which gives the cluster the moment that a reader would.
		harness.Eventually(t, commands, func() error {
			outcome := run(commands)
			for line := range strings.Lines(excerpt) {
				if !strings.Contains(oneLine(outcome.Stdout+outcome.Stderr), oneLine(line)) {
					return fmt.Errorf("%q is missing from %+v", line, outcome)
				}
			}
			return nil
		})
	}
}
