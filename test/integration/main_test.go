// Package integration tests Narthex against a real etcd, API server, scheduler
// and controller manager. The tests share one cluster and take turns.
package integration

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/plugin"
	"github.com/narthex-dev/narthex/test/harness"
)

var (
	cluster *lab.Cluster
	replica *lab.Replica
)

// The tests of compiling switch it on.
var serveFlags = []string{"--compile=false", "--step-timeout=1s", "--certificate-overlap=2s"}

// TestMain lets this binary double as a narthex with one plugin, since the lab
// runs the binary that it is in.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		narthex.Main(plugin.Of[unreliable]("unreliable"))
	}
	os.Exit(harness.InLab(func(ctx context.Context, started *lab.Cluster) (status int, err error) {
		cluster = started
		if replica, err = cluster.Serve(ctx, serveFlags...); err != nil {
			return 0, err
		}
		return m.Run(), nil
	}))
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
