package syncer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// checkpointKind is the kind of the key that advances the checkpoint.
	checkpointKind translate.Kind = "Checkpoint"
	// checkpointDelay is how long after a change on the host the checkpoint advances, so that a burst of changes shares one write.
	checkpointDelay = time.Second
)

// ErrStale ends a session that cannot trust its caches any more. A new session compares the two sides from the start.
var ErrStale = errors.New("the tenant must be read again")

// Store identifies the contents of a tenant's etcd.
type Store struct {
	// Cluster is the UID of kube-system. Wiping etcd changes it, and restoring a snapshot does not.
	Cluster types.UID
	// Checkpoint is a time that the syncer keeps moving forward in a Lease, so restoring a snapshot moves it back.
	// etcd's revision cannot serve for this: a restore may raise it, and later writes soon do.
	Checkpoint time.Time
}

// checkpointer writes the tenant's checkpoint, and notices when it goes back.
type checkpointer struct {
	client    Client
	clock     clock.PassiveClock
	leaseName string
	// halt ends the sync.
	halt func(cause error)

	// initial is the store from which the session filled its caches.
	initial Store
	// synced has the first checkpoint after the last change on the host. Unlike latest, it does not change while the tenant is idle.
	synced atomic.Pointer[Store]
	// latest is the last checkpoint that was written or read.
	latest      atomic.Pointer[time.Time]
	hostChanged atomic.Bool
	writing     sync.Mutex
}

func checkpointOf(lease *coordinationv1.Lease) time.Time {
	if lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// readLease returns a Lease without a UID if the tenant has none.
func (c *checkpointer) readLease(ctx context.Context) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: c.leaseName}}
	if err := c.client.Get(ctx, client.ObjectKeyFromObject(lease), lease); err != nil && !IsObjectNotFound(err, lease.Name) {
		return nil, err
	}
	return lease, nil
}

func (c *checkpointer) readStore(ctx context.Context) (Store, error) {
	system := &corev1.Namespace{}
	if err := c.client.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, system); err != nil {
		return Store{}, err
	}
	lease, err := c.readLease(ctx)
	if err != nil {
		return Store{}, err
	}
	return Store{Cluster: system.UID, Checkpoint: checkpointOf(lease)}, nil
}

// verify ends the sync if the tenant's store has been restored or wiped since the last checkpoint.
func (c *checkpointer) verify(ctx context.Context) (*coordinationv1.Lease, error) {
	expected := *c.latest.Load()
	lease, err := c.readLease(ctx)
	if err != nil {
		return nil, err
	}
	if checkpointOf(lease).Before(expected) {
		c.halt(ErrStale)
		return nil, ErrStale
	}
	return lease, nil
}

// advance verifies the checkpoint and writes a later one.
func (c *checkpointer) advance(ctx context.Context) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	lease, err := c.verify(ctx)
	if err != nil {
		return err
	}
	next := nextCheckpoint(c.clock.Now(), checkpointOf(lease), c.synced.Load().Checkpoint)
	lease.Spec.RenewTime = new(metav1.NewMicroTime(next))
	hostChanged := c.hostChanged.Swap(false)
	if lease.UID == "" {
		err = c.client.Create(ctx, lease)
	} else {
		err = c.client.Update(ctx, lease)
	}
	if err != nil {
		c.hostChanged.CompareAndSwap(false, hostChanged)
		return err
	}
	c.latest.Store(&next)
	if hostChanged {
		c.synced.Store(&Store{Cluster: c.initial.Cluster, Checkpoint: next})
	}
	return nil
}

// nextCheckpoint is later than all earlier ones, even if this replica's clock is behind the last one's. A Lease stores microseconds.
func nextCheckpoint(now time.Time, earlier ...time.Time) time.Time {
	return slices.MaxFunc(append(earlier, now), time.Time.Compare).Truncate(time.Microsecond).Add(time.Microsecond)
}
