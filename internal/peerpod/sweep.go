package peerpod

import (
	"context"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
	"github.com/narthex-dev/narthex/internal/uninstall"
)

// PoolVMs are some of the VMs in one pool's cloud.
type PoolVMs struct {
	Pool  string
	VMs   []provider.ListedVM
	cloud *vm.Cloud
}

// UnknownVMs returns the VMs that have this cluster's mark, but that it cannot show it asked for.
// It looks in the clouds of the named pools, or of all, and leaves out a pool that has none.
func (o Options) UnknownVMs(ctx context.Context, c client.Client, names ...string) (all []PoolVMs, err error) {
	var pools v1alpha1.VMPoolList
	if err := uninstall.List(ctx, c, &pools); err != nil {
		return nil, err
	}
	for _, name := range names {
		if !slices.ContainsFunc(pools.Items, func(pool v1alpha1.VMPool) bool { return pool.Name == name }) {
			return nil, fmt.Errorf("there is no VMPool %q", name)
		}
	}
	clouds, err := o.newClouds(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, pool := range pools.Items {
		if pool.Spec.Provider.External != nil || len(names) > 0 && !slices.Contains(names, pool.Name) {
			continue
		}
		cloud, err := clouds.For(ctx, &pool)
		if err != nil {
			return nil, fmt.Errorf("could not reach the cloud of VMPool %s: %w", pool.Name, err)
		}
		found, err := cloud.Inventory(ctx, c)
		if err != nil {
			return nil, fmt.Errorf("could not list the VMs of VMPool %s: %w", pool.Name, err)
		}
		if len(found.Unknown) > 0 {
			all = append(all, PoolVMs{Pool: pool.Name, VMs: found.Unknown, cloud: cloud})
		}
	}
	return all, nil
}

// Delete is the stage that deletes these VMs and no others, and waits until they have gone.
func (p PoolVMs) Delete(context.Context, client.Client) ([]uninstall.Task, error) {
	return []uninstall.Task{{
		What: fmt.Sprintf("delete %d unknown VMs of VMPool %s", len(p.VMs), p.Pool),
		Do: func(ctx context.Context) error {
			left, err := p.cloud.Remaining(ctx, p.VMs)
			if err != nil {
				return err
			}
			return deleteVMs(ctx, p.cloud, left)
		},
	}}, nil
}

// deleteVMs fails unless vms is empty, so that its task is repeated until they have gone.
func deleteVMs(ctx context.Context, cloud *vm.Cloud, vms []provider.ListedVM) error {
	if err := cloud.DeleteAll(ctx, vms); err != nil || len(vms) == 0 {
		return err
	}
	return fmt.Errorf("%d are left", len(vms))
}
