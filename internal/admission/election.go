package admission

import (
	"context"
	"errors"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// leaseRequestTimeout is half the manager's deadline for a renewal, so that one hung request does not end a term.
const leaseRequestTimeout = 5 * time.Second

// leaseLock leaves a deleted Lease for its holder to recreate. With client-go's own lock any
// replica would do so and lead at once, beside the old leader, which then has to exit.
type leaseLock struct {
	*resourcelock.LeaseLock
	// heldUntil is when the term of another replica ends, as far as this one has seen.
	heldUntil time.Time
}

func newLeaseLock(config *rest.Config, o Options) (*leaseLock, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.Timeout = leaseRequestTimeout
	leases, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &leaseLock{LeaseLock: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: o.Namespace, Name: o.Service},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())},
	}}, nil
}

func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	l.heldUntil = time.Time{}
	if record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.heldUntil = time.Now().Add(time.Duration(record.LeaseDurationSeconds) * time.Second)
	}
	return record, raw, nil
}

func (l *leaseLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if err := l.LeaseLock.Update(ctx, record); err != nil {
		return err
	}
	l.heldUntil = time.Time{} // this replica has taken over
	return nil
}

func (l *leaseLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	if time.Now().Before(l.heldUntil) {
		return errors.New("the Lease was deleted while another replica held it")
	}
	return l.LeaseLock.Create(ctx, record)
}
