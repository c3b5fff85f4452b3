// Package install damages an install that has all its parts in use, and watches it recover.
// It has a real control plane of its own, with a tenant and a simulated EC2. The tests take turns.
package install

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/test/harness"
)

var (
	cluster *lab.Cluster
	replica *lab.Replica
)

var serveFlags = []string{"--check-interval=0", "--certificate-overlap=1s", "--compile-settle=1500ms", "--cloud-poll-interval=50ms"}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		narthex.Main()
	}
	os.Exit(harness.InLab(func(ctx context.Context, started *lab.Cluster) (status int, err error) {
		cluster = started
		if err := os.Setenv("AWS_EC2_METADATA_DISABLED", "true"); err != nil {
			return 0, err
		}
		if replica, err = cluster.Serve(ctx, serveFlags...); err != nil {
			return 0, err
		}
		return m.Run(), nil
	}))
}
