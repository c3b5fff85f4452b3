package harness

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
)

// InLab is for a TestMain. It runs suite in a cluster of two simulated nodes, with
// Narthex installed but not started, and returns the exit status.
func InLab(suite func(context.Context, *lab.Cluster) (int, error)) int {
	status, err := inLab(context.Background(), suite)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return status
}

// Depose starts a replica and makes it the leader at once, whatever the old one is doing.
func Depose(tb testing.TB, cluster *lab.Cluster, flags ...string) *lab.Replica {
	tb.Helper()
	replica, err := cluster.TakeOver(context.WithoutCancel(tb.Context()), flags...)
	Must(tb, err)
	return replica
}

func inLab(ctx context.Context, suite func(context.Context, *lab.Cluster) (int, error)) (int, error) {
	programs, err := binaries.Find(ctx, os.Stderr)
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "narthex-test-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	cluster, err := lab.Start(ctx, lab.Options{Dir: dir, Programs: programs, Nodes: 2})
	if err != nil {
		return 0, err
	}
	defer cluster.Stop()
	if err := cluster.Install(ctx); err != nil {
		return 0, err
	}
	return suite(ctx, cluster)
}
