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
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// checkpointDelay is how long after a change on the host the checkpoint advances, so that a burst shares one write.
const checkpointDelay = time.Second

// ErrStale ends a session that can no longer trust its caches. A new one compares the two sides afresh.
var ErrStale = errors.New("the tenant must be read again")

// Store identifies the contents of a tenant's etcd.
type Store struct {
	// Cluster is the UID of kube-system, which a wipe changes and a restore does not.
	Cluster types.UID
	// Checkpoint is a time that the syncer keeps moving forward in a Lease, and that a restore takes back.
	// etcd's revision would not do: a restore may raise it, and later writes soon do.
	Checkpoint time.Time
}

// storeState is what a session knows of its tenant's store.
type storeState struct {
	// known has the first checkpoint after the last change on the host. Unlike latest, it stays put at rest.
	known atomic.Pointer[Store]
	// opened is the store from which the caches were filled.
	opened Store
	// latest is the last checkpoint that was written or read.
	latest      atomic.Pointer[time.Time]
	hostChanged atomic.Bool
	writing     sync.Mutex
}

// Store returns what a later session needs in order to notice a restore or a wipe.
func (s *Session) Store() Store { return *s.store.known.Load() }

func checkpointOf(lease *coordinationv1.Lease) time.Time {
	if lease.Spec.RenewTime == nil {
		return time.Time{}
	}
	return lease.Spec.RenewTime.Time
}

// readCheckpoint returns a Lease without a UID if the tenant has none.
func (s *Session) readCheckpoint(ctx context.Context) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: translate.ReservedPrefix + s.tenant.ID},
	}
	if err := s.live.Get(ctx, client.ObjectKeyFromObject(lease), lease); err != nil && !isMissing(err, lease.Name) {
		return nil, err
	}
	return lease, nil
}

func (s *Session) readStore(ctx context.Context) (Store, error) {
	system := &corev1.Namespace{}
	if err := s.live.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, system); err != nil {
		return Store{}, err
	}
	lease, err := s.readCheckpoint(ctx)
	if err != nil {
		return Store{}, err
	}
	return Store{Cluster: system.UID, Checkpoint: checkpointOf(lease)}, nil
}

// verifyCheckpoint ends the sync if the store has gone back in time.
func (s *Session) verifyCheckpoint(ctx context.Context) (*coordinationv1.Lease, error) {
	expected := *s.store.latest.Load()
	lease, err := s.readCheckpoint(ctx)
	if err != nil {
		return nil, err
	}
	if checkpointOf(lease).Before(expected) {
		s.halt(ErrStale)
		return nil, ErrStale
	}
	return lease, nil
}

func (s *Session) scheduleCheckpoint() {
	s.store.hostChanged.Store(true)
	s.hurry(key{kind: checkpointKind}, checkpointDelay)
}

func (s *Session) advanceCheckpoint(ctx context.Context) error {
	s.store.writing.Lock()
	defer s.store.writing.Unlock()
	lease, err := s.verifyCheckpoint(ctx)
	if err != nil {
		return err
	}
	// It must grow even if this leader's clock is behind the last one's.
	next := slices.MaxFunc([]time.Time{time.Now(), checkpointOf(lease), s.Store().Checkpoint}, time.Time.Compare).
		Truncate(time.Microsecond).Add(time.Microsecond)
	lease.Spec.RenewTime = new(metav1.NewMicroTime(next))
	changed := s.store.hostChanged.Swap(false)
	if lease.UID == "" {
		err = s.live.Create(ctx, lease)
	} else {
		err = s.live.Update(ctx, lease)
	}
	if err != nil {
		s.store.hostChanged.CompareAndSwap(false, changed)
		return err
	}
	s.store.latest.Store(&next)
	if changed {
		s.store.known.Store(&Store{Cluster: s.store.opened.Cluster, Checkpoint: next})
	}
	return nil
}
