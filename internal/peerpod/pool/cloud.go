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
	// retryVisit is how soon a cloud that had trouble is tried again.
	retryVisit = 5 * time.Second
	// recountInterval is how soon unknown VMs are counted again, so that their slots come free once they have gone.
	recountInterval = 30 * time.Second
)

// visit is one look at a pool's cloud. It runs beside the reconciler, so that a cloud
// that hangs does not hold up the pool's status.
type visit struct {
	uid        types.UID
	generation int64
	// result is the latest visit's that has ended.
	result  error
	next    time.Time
	running bool
}

var errFirstVisit = errors.New("the provider has not answered yet")

// visitCloud starts a check and a sweep when one is due, and returns what the last one found.
func (c *Controller) visitCloud(ctx context.Context, pool *v1alpha1.VMPool) error {
	return c.visit(ctx, pool, func(ctx context.Context, pool *v1alpha1.VMPool) error {
		cloud, err := c.Clouds.For(ctx, pool)
		if err != nil {
			return err
		}
		_, err = c.sweep(ctx, pool, cloud)
		return errors.Join(cloud.Check(ctx), err)
	})
}

// lastSweep succeeds when the cloud has no stray left. Deleting the pool has raised
// its generation, so no earlier visit counts.
func (c *Controller) lastSweep(ctx context.Context, pool *v1alpha1.VMPool) error {
	return c.visit(ctx, pool, func(ctx context.Context, pool *v1alpha1.VMPool) error {
		cloud, err := c.Clouds.For(ctx, pool)
		if err != nil {
			return err
		}
		strays, err := c.sweep(ctx, pool, cloud)
		if err == nil && strays > 0 {
			return fmt.Errorf("%d VMs without a record are being deleted", strays)
		}
		return err
	})
}

// sweep deletes the strays and returns their number. Unknown VMs it only counts and reports.
func (c *Controller) sweep(ctx context.Context, pool *v1alpha1.VMPool, cloud *vm.Cloud) (int, error) {
	found, err := cloud.Inventory(ctx, c.Live)
	if err != nil {
		return 0, err
	}
	c.Books.SetUnknownVMs(pool, vm.Sizes(pool, found.Unknown))
	if len(found.Unknown) > 0 {
		c.Events.Eventf(pool, nil, corev1.EventTypeWarning, "UnknownVMs", "Sweep", "%s.", DescribeUnknown(len(found.Unknown)))
	}
	if len(found.Strays) == 0 {
		return 0, cloud.PruneIntents(ctx, c.Live)
	}
	c.Events.Eventf(pool, nil, corev1.EventTypeWarning, "StrayVMs", "Sweep",
		"Deleting %d VMs that this cluster asked for and that have no record, such as %s.", len(found.Strays), found.Strays[0].ID)
	return len(found.Strays), cloud.DeleteAll(ctx, found.Strays)
}

// DescribeUnknown tells an operator what to do about a pool's unknown VMs.
func DescribeUnknown(count int) string {
	return fmt.Sprintf("%d VMs have this cluster's mark, but it cannot show that it asked for them; they count against the limit, "+
		"and 'narthex sweep' deletes them if no copy of the cluster uses them", count)
}

func (c *Controller) visit(ctx context.Context, pool *v1alpha1.VMPool, work func(context.Context, *v1alpha1.VMPool) error) error {
	if pool.Spec.Provider.External != nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	v := c.visits[pool.Name]
	if v == nil || v.uid != pool.UID || v.generation != pool.Generation {
		v = &visit{uid: pool.UID, generation: pool.Generation, result: errFirstVisit}
		if c.visits == nil {
			c.visits = map[string]*visit{}
		}
		c.visits[pool.Name] = v
	}
	if !v.running && time.Now().After(v.next) {
		v.running, pool = true, pool.DeepCopy()
		go func() {
			err := work(ctx, pool)
			pause := c.SweepInterval
			if unknown, _ := c.Books.UnknownVMs(pool.Name); err != nil {
				pause = min(pause, retryVisit)
			} else if len(unknown) > 0 {
				pause = min(pause, recountInterval)
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			v.result, v.running, v.next = err, false, time.Now().Add(pause)
		}()
	}
	return v.result
}
