package controller

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/shard"
)

// balancer enqueues the Tenants that this replica should claim or hand over.
type balancer struct {
	Options
	cache    client.Reader
	requests requests
	wake     signal
}

func (b *balancer) run(ctx context.Context) error {
	for {
		if err := b.rebalance(ctx); err != nil && ctx.Err() == nil {
			b.Env.Log.Error("could not spread the tenants over the replicas", "error", err)
		}
		if !b.wake.wait(ctx, b.Env.Clock.After(shard.RebalanceInterval)) {
			return nil
		}
	}
}

func (b *balancer) rebalance(ctx context.Context) error {
	var tenants v1alpha1.TenantList
	if err := b.cache.List(ctx, &tenants, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	owners := make(map[string]string, len(tenants.Items))
	for _, t := range tenants.Items {
		owners[t.Name] = t.Status.Replica
	}
	moving, err := b.Shard.Rebalance(ctx, owners)
	if err != nil {
		return err
	}
	for _, name := range moving {
		b.requests.enqueue(ctx, name)
	}
	return nil
}

// claim makes this replica the owner of t. It sends the patch even if t already names this
// replica: t may come from a stale cache, and only the API server can confirm that it is current.
func (r *Reconciler) claim(ctx context.Context, t *v1alpha1.Tenant) (*ownedTenant, error) {
	patch := patchFrom(t)
	t.Status.Replica = r.Shard.Name()
	if err := r.live.Status().Patch(ctx, t, patch); err != nil {
		return nil, fmt.Errorf("claiming the Tenant: %w", err)
	}
	if t.Status.Replica != r.Shard.Name() {
		return nil, errors.New("claiming the Tenant: the API server dropped status.replica; upgrade the CRD")
	}
	return r.sessions.add(t), nil
}

// handOver stops a tenant's session, and only then lets another replica claim the Tenant.
// The same write gives the next owner the last checkpoint.
func (r *Reconciler) handOver(ctx context.Context, t *v1alpha1.Tenant) error {
	owned := r.sessions.remove(t.Name)
	if t.Status.Replica != r.Shard.Name() {
		return nil
	}
	patch := patchFrom(t)
	t.Status.Replica = ""
	if owned != nil {
		setStore(&t.Status, owned.store)
	}
	if err := r.live.Status().Patch(ctx, t, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("handing the Tenant over: %w", err)
	}
	return nil
}
