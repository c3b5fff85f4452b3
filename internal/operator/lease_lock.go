package operator

import (
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/clock"
)

// leaseLock leaves a deleted Lease for its holder to recreate. With client-go's own lock, any
// replica would recreate it and start to lead while the old leader still does.
type leaseLock struct {
	*resourcelock.LeaseLock
	clock clock.PassiveClock
	// heldUntil is when the term of another replica ends, as far as this one has seen.
	heldUntil time.Time
}

func newLeaseLock(e Env) (*leaseLock, error) {
	config := rest.CopyConfig(e.Config)
	config.Timeout = renewDeadline / 2 // so that one hung request does not end a term
	leases, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &leaseLock{clock: e.Clock, LeaseLock: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: e.Namespace, Name: e.NameOf(e.Role)},
		Client:     leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: e.Replica},
	}}, nil
}

func (l *leaseLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.LeaseLock.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	l.heldUntil = time.Time{}
	if record.HolderIdentity != "" && record.HolderIdentity != l.Identity() {
		l.heldUntil = l.clock.Now().Add(time.Duration(record.LeaseDurationSeconds) * time.Second)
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
	if l.clock.Now().Before(l.heldUntil) {
		return errors.New("the Lease was deleted while another replica held it")
	}
	return l.LeaseLock.Create(ctx, record)
}

// release lets another replica lead at once. If it fails, the Lease expires by itself.
// client-go's own release would run before the term's work has stopped.
func (l *leaseLock) release(ctx context.Context) {
	if record, _, err := l.Get(ctx); err == nil && record.HolderIdentity == l.Identity() {
		record.HolderIdentity = ""
		_ = l.Update(ctx, *record)
	}
}
