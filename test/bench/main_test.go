// Package bench measures Narthex through a real API server, and render on large inputs.
package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/narthex-dev/narthex"
	"github.com/narthex-dev/narthex/test/harness"
)

// TestMain lets this binary double as the fixed-answer webhook, so that both
// webhooks are separate processes, and as the replicas that the soak restarts.
func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == fixedAnswerCommand {
		fmt.Fprintln(os.Stderr, serveFixedAnswer(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		narthex.Main()
	}
	os.Exit(m.Run())
}

func buildNarthex(b *testing.B) string {
	b.Helper()
	binary := filepath.Join(b.TempDir(), "narthex")
	harness.Must(b, harness.Build(b.Context(), harness.Root("cmd", "narthex"), binary))
	return binary
}
