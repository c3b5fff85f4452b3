package admission

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/kube/crds"
)

// retainer passes the watch's events on to the store, except deletions that may not be meant.
// Deleting the CRD deletes every PodPolicy, which would let all pods through. Those policies are
// lost: they stay in force until the CRD is back and some policy has been applied again.
type retainer struct {
	policies *store.Store
	live     client.Reader
	log      *slog.Logger
	// watched reports whether the watches have delivered what existed at the start.
	watched func() bool
	// changed is called after each change of the store or of lost.
	changed func()

	wake          chan struct{}
	started, lost atomic.Bool

	mu sync.Mutex
	// deleted names the policies that are in the store, but not in the cluster.
	deleted sets.Set[string]
}

func (r *retainer) put(object *unstructured.Unstructured) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.policies.Put(object); err != nil {
		r.log.Error("could not read all of a policy", "error", err)
	}
	r.deleted.Delete(object.GetName())
	r.changed()
	signal(r.wake, struct{}{})
}

func (r *retainer) remove(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.deleted.Insert(name)
	signal(r.wake, struct{}{})
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*retainer) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (r *retainer) Start(ctx context.Context) error {
	for {
		var retry <-chan time.Time
		if !r.watched() {
			retry = time.After(soon)
		} else if err := r.reconcile(ctx); err != nil {
			if !errors.Is(err, crds.ErrMissing) && ctx.Err() == nil {
				r.log.Error("could not tell whether policies were deleted with their CRD", "error", err)
			}
			retry = time.After(time.Second)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-r.wake:
		case <-retry:
		}
	}
}

func (r *retainer) reconcile(ctx context.Context) error {
	if !r.started.Load() {
		if err := r.loadPlaceholders(ctx); err != nil {
			return err
		}
		r.started.Store(true)
	}
	r.mu.Lock()
	deleted := r.deleted.Clone()
	r.mu.Unlock()
	if deleted.Len() == 0 && !r.lost.Load() {
		return nil
	}
	// The API server marks a CRD as being deleted before it deletes the first object.
	if err := crds.PodPolicies.Check(ctx, r.live); err != nil {
		if errors.Is(err, crds.ErrMissing) && !r.lost.Swap(true) {
			r.log.Error("the PodPolicies were deleted with their CRD, and stay in force until a policy is applied again")
			r.changed()
		}
		return err
	}
	r.release(deleted)
	return nil
}

// release takes deleted policies out of force, unless they are lost and none has been applied since.
func (r *retainer) release(names sets.Set[string]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lost.Load() && len(r.policies.Entries()) == r.deleted.Len() {
		return
	}
	for name := range names.Intersection(r.deleted) {
		r.policies.Delete(name)
		r.deleted.Delete(name)
	}
	r.lost.Store(false)
	r.changed()
}

// loadPlaceholders is for a replica that starts after the loss, and so never saw the policies.
func (r *retainer) loadPlaceholders(ctx context.Context) error {
	if len(r.policies.Entries()) > 0 {
		return nil
	}
	current, err := registration.Read(ctx, r.live)
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if !current.PoliciesLost() {
		if err := crds.PodPolicies.Check(ctx, r.live); !errors.Is(err, crds.ErrMissing) {
			return err
		}
	}
	placeholders, err := current.Placeholders()
	if err != nil {
		return err
	}
	for _, placeholder := range placeholders {
		r.put(placeholder)
		r.remove(placeholder.GetName())
		r.lost.Store(true)
	}
	return nil
}

// signal sends on a channel with a buffer of one, unless a value is waiting already.
func signal[T any](channel chan<- T, value T) {
	select {
	case channel <- value:
	default:
	}
}
