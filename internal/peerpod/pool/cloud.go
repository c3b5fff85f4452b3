package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// retryVisit is how soon a cloud that had trouble is tried again.
const retryVisit = 5 * time.Second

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
		_, err = c.sweep(ctx, pool)
		return errors.Join(cloud.Check(ctx), err)
	})
}

// lastSweep succeeds when the cloud has nothing left of this cluster's without a record.
// Deleting the pool has raised its generation, so no earlier visit counts.
func (c *Controller) lastSweep(ctx context.Context, pool *v1alpha1.VMPool) error {
	return c.visit(ctx, pool, func(ctx context.Context, pool *v1alpha1.VMPool) error {
		strays, err := c.sweep(ctx, pool)
		if err == nil && strays > 0 {
			return fmt.Errorf("%d VMs without a record are being deleted", strays)
		}
		return err
	})
}

func (c *Controller) sweep(ctx context.Context, pool *v1alpha1.VMPool) (int, error) {
	cloud, err := c.Clouds.For(ctx, pool)
	if err != nil {
		return 0, err
	}
	strays, err := cloud.Sweep(ctx, c.Live)
	if len(strays) > 0 {
		c.Events.Eventf(pool, nil, corev1.EventTypeWarning, "StrayVMs", "Sweep",
			"Deleting %d VMs of this cluster that have no record, such as that of %s.", len(strays), strays[0])
	}
	return len(strays), err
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
			c.mu.Lock()
			defer c.mu.Unlock()
			v.result, v.running, v.next = err, false, time.Now().Add(c.SweepInterval)
			if err != nil {
				v.next = time.Now().Add(min(retryVisit, c.SweepInterval))
			}
		}()
	}
	return v.result
}
