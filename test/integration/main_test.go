// Package integration tests Narthex against a real etcd, API server, scheduler
// and controller manager. The tests share one cluster and take turns.
package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/plugin"
)

var (
	cluster *lab.Cluster
	replica *lab.Replica
)

var serveFlags = []string{"--step-timeout=1s", "--certificate-overlap=2s"}

// TestMain lets this binary double as a narthex with one plugin, since the lab
// runs the binary that it is in.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		narthex.Main(plugin.Of[unreliable]("unreliable"))
	}
	status, err := runInCluster(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func runInCluster(m *testing.M) (int, error) {
	ctx := context.Background()
	programs, err := binaries.Find(ctx, os.Stderr)
	if err != nil {
		return 0, err
	}
	dir, err := os.MkdirTemp("", "narthex-integration-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)
	if cluster, err = lab.Start(ctx, lab.Options{Dir: dir, Programs: programs, Nodes: 2}); err != nil {
		return 0, err
	}
	defer cluster.Stop()
	if err := cluster.Install(ctx); err != nil {
		return 0, err
	}
	if replica, err = cluster.Serve(ctx, serveFlags...); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// unreliable fails in the way that a pod's name asks for.
type unreliable struct{}

func (*unreliable) Load(*field.Path) field.ErrorList { return nil }

func (*unreliable) Mutate(_ context.Context, _ *plugin.Request, pod *corev1.Pod) error {
	switch pod.Name {
	case "panic":
		panic("for the operator")
	case "hang":
		select {}
	case "error":
		return errors.New("for the operator")
	}
	return nil
}
