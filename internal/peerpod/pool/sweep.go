package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

const (
	// retryInterval is how soon a failed sweep is repeated.
	retryInterval = 5 * time.Second
	// recountInterval is how soon unknown VMs are counted again, so that their slots are freed once they are gone.
	recountInterval = 30 * time.Second
)

// sweepState tracks the sweeps of one generation of a pool. Deleting a pool raises
// its generation, so no sweep from before the deletion lets the pool be removed.
type sweepState struct {
	uid        types.UID
	generation int64
	running    bool
	lastError  error
	next       time.Time
}

var errNotSweptYet = errors.New("the provider has not answered yet")

// sweepIfDue starts a sweep if one is due, and returns the error of the last one that finished.
// The sweep runs in its own goroutine, so a cloud that hangs delays no pool's status.
func (r *Reconciler) sweepIfDue(ctx context.Context, pool *v1alpha1.VMPool) error {
	if pool.Spec.Provider.External != nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	state := r.sweeps[pool.Name]
	if state == nil || state.uid != pool.UID || state.generation != pool.Generation {
		state = &sweepState{uid: pool.UID, generation: pool.Generation, lastError: errNotSweptYet}
		r.sweeps[pool.Name] = state
	}
	if !state.running && r.Clock.Now().After(state.next) {
		state.running = true
		go r.runSweep(ctx, pool.DeepCopy(), state)
	}
	return state.lastError
}

func (r *Reconciler) runSweep(ctx context.Context, pool *v1alpha1.VMPool, state *sweepState) {
	err := r.sweepAndCheck(ctx, pool)
	interval := r.SweepInterval
	if err != nil {
		interval = min(interval, retryInterval)
	} else if unknown, _ := r.Quota.UnknownVMs(pool.Name); len(unknown) > 0 {
		interval = min(interval, recountInterval)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	state.running, state.lastError, state.next = false, err, r.Clock.Now().Add(interval)
}

// sweepAndCheck sweeps the cloud, and then checks that it has what the pool names.
// For a deleted pool it checks instead that no orphaned VM is left.
func (r *Reconciler) sweepAndCheck(ctx context.Context, pool *v1alpha1.VMPool) error {
	cloud, err := r.Clouds.For(ctx, pool)
	if err != nil {
		return err
	}
	orphans, err := r.sweep(ctx, pool, cloud)
	switch {
	case err != nil:
		return err
	case pool.DeletionTimestamp == nil:
		return cloud.Check(ctx)
	case orphans > 0:
		return fmt.Errorf("%d VMs without a PodVM are being deleted", orphans)
	default:
		return nil
	}
}

// sweep deletes the orphaned VMs and returns their number. It only counts and reports the unknown VMs.
func (r *Reconciler) sweep(ctx context.Context, pool *v1alpha1.VMPool, cloud *vm.Cloud) (orphans int, err error) {
	found, err := cloud.Inventory(ctx, r.Live)
	if err != nil {
		return 0, err
	}
	r.Quota.SetUnknownVMs(pool, vm.Sizes(pool, found.Unknown))
	if len(found.Unknown) > 0 {
		r.Events.Eventf(pool, nil, corev1.EventTypeWarning, "UnknownVMs", "Sweep", "%s.", DescribeUnknown(len(found.Unknown)))
	}
	if len(found.Orphans) == 0 {
		return 0, cloud.PruneIntents(ctx, r.Live)
	}
	r.Events.Eventf(pool, nil, corev1.EventTypeWarning, "StrayVMs", "Sweep",
		"Deleting %d VMs that this cluster requested and that have no PodVM, such as %s.", len(found.Orphans), found.Orphans[0].ID)
	return len(found.Orphans), cloud.DeleteAll(ctx, found.Orphans)
}

// forget drops what is kept for a pool that is gone.
func (r *Reconciler) forget(pool string) {
	r.Clouds.Forget(pool)
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sweeps, pool)
}

// DescribeUnknown tells an operator what to do about a pool's unknown VMs.
func DescribeUnknown(count int) string {
	return fmt.Sprintf("%d VMs are tagged as this cluster's, but it has no record of requesting them; they count against the limit, "+
		"and 'narthex sweep' deletes them if no copy of the cluster uses them", count)
}
