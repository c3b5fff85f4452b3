package uninstall_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/operator/uninstall"
)

func TestRun(t *testing.T) {
	for name, test := range map[string]struct {
		dryRun bool
		// failures is how often the second of three tasks fails.
		failures           int
		printed, done, err string
	}{
		"every task succeeds":  {printed: "a b c", done: "abc", err: "<nil>"},
		"a dry run":            {dryRun: true, printed: "a b c", err: "<nil>"},
		"a task is retried":    {failures: 3, printed: "a b c", done: "abc", err: "<nil>"},
		"a task keeps failing": {failures: 1000, printed: "a b", done: "a", err: "could not b: not yet"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var printed, done strings.Builder
				stage := func(what string, failures int) uninstall.Stage {
					do := func(context.Context) error {
						if failures--; failures >= 0 {
							return errors.New("not yet")
						}
						done.WriteString(what)
						return nil
					}
					return func(context.Context, client.Client) ([]uninstall.Task, error) {
						return []uninstall.Task{{What: what, Do: do}}, nil
					}
				}
				err := uninstall.Options{DryRun: test.dryRun, Timeout: time.Minute}.Run(t.Context(), nil, &printed,
					stage("a", 0), stage("b", test.failures), stage("c", 0))
				if got := strings.Join(strings.Fields(printed.String()), " "); got != test.printed || done.String() != test.done || fmt.Sprint(err) != test.err {
					t.Errorf("printed %q, did %q and returned %v", got, done.String(), err)
				}
			})
		})
	}
}
