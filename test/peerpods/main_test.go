// Package peerpods tests VMPools against a real etcd, API server, scheduler and
// controller manager, with simulated nodes and a simulated EC2. The tests take turns.
package peerpods

import (
	"context"
	"os"
	"strings"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/test/harness"
)

var (
	cluster *lab.Cluster
	replica *lab.Replica
)

var serveFlags = []string{"--check-interval=0", "--cloud-timeout=1s", "--cloud-rate=1000", "--cloud-poll-interval=50ms", "--sweep-interval=1s", "--certificate-overlap=1s"}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		narthex.Main()
	}
	os.Exit(harness.InLab(func(ctx context.Context, started *lab.Cluster) (status int, err error) {
		cluster = started
		if err = os.Setenv("AWS_EC2_METADATA_DISABLED", "true"); err == nil {
			replica, err = cluster.Serve(ctx, serveFlags...)
		}
		if err != nil {
			return 0, err
		}
		return m.Run(), nil
	}))
}

// depose makes a new replica the leader at once, whatever the old one is doing.
func (f *fixture) depose() {
	f.Helper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "narthex"}}
	f.must(f.Patch(context.WithoutCancel(f.Context()), lease, client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"holderIdentity":""}}`))))
	var err error
	replica, err = cluster.Serve(context.WithoutCancel(f.Context()), serveFlags...)
	f.must(err)
}

func (f *fixture) crash() {
	f.Helper()
	replica.Kill()
	f.depose()
}

// stall freezes the leader while another takes over, and then lets it run on, believing that it leads.
func (f *fixture) stall() (old *lab.Replica) {
	f.Helper()
	old = replica
	old.Signal(syscall.SIGSTOP)
	f.depose()
	old.Signal(syscall.SIGCONT)
	return old
}
