// Package peerpod is the peer-pods role. It queues and limits the pods that run in cloud VMs of their own, and creates those VMs.
package peerpod

import (
	"context"
	"errors"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/pool"
	"github.com/narthex-dev/narthex/internal/peerpod/queue"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

const fenceName = "narthex-vm-slots"

// role is what lasts from one term of leadership to the next.
type role struct {
	Options
	env operator.Env
	// fence is the one that this process took last, or nil.
	fence *queue.Fence
}

// Run runs the peer-pods role until ctx ends.
func (o Options) Run(ctx context.Context, env operator.Env) error {
	o.SecretNamespace = env.SecretNamespace
	r := &role{Options: o, env: env}
	env.SetReadyCheck(healthz.Ping)
	return env.Lead(ctx, r.lead)
}

// lead runs one term. If the fence's Lease is deleted or restored, it starts again without
// ending the term, because only this process still knows the grants that are in flight.
func (r *role) lead(ctx context.Context) error {
	for {
		err := r.runManager(ctx)
		if !errors.Is(err, queue.ErrFenceReset) || ctx.Err() != nil {
			return err
		}
		r.env.Log.Warn("counting the VM slots again", "reason", err)
	}
}

func (r *role) runManager(ctx context.Context) error {
	options, err := cacheOptions(r.SecretNamespace)
	if err != nil {
		return err
	}
	mgr, err := r.env.NewManager(options)
	if err != nil {
		return err
	}
	if err := mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return r.runControllers(ctx, mgr) })); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// runControllers adds the controllers to a running manager, whose cache starts an informer only on first use. So a
// cluster without a pool watches no pods, and everything that holds a slot is first listed after the fence is taken.
func (r *role) runControllers(ctx context.Context, mgr manager.Manager) error {
	if err := waitForPool(ctx, mgr.GetCache()); err != nil {
		return err
	}
	live, err := client.New(mgr.GetConfig(), client.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), FieldOwner: operator.FieldOwner,
	})
	if err != nil {
		return err
	}
	fence, err := queue.TakeFence(ctx, live, client.ObjectKey{Namespace: r.env.Namespace, Name: fenceName}, r.fence)
	if err != nil {
		return err
	}
	r.fence = fence
	quota, err := fillQuotaCache(ctx, mgr, r.env.Clock)
	if err != nil {
		return err
	}
	clouds, err := r.newClouds(ctx, live, r.env.Clock)
	if err != nil {
		return err
	}
	if err := metrics.Registry.Register(clouds.Calls); err != nil {
		return err
	}
	defer metrics.Registry.Unregister(clouds.Calls)
	events := newPodEventRecorder(live, r.env.Clock, r.env.Log)

	nodes := capacity.Reconciler{Client: mgr.GetClient(), Backoff: vm.NewBackoff(r.PollInterval)}
	if err := nodes.SetupWithManager(mgr); err != nil {
		return err
	}
	pools := &pool.Reconciler{
		Live: live, Cached: mgr.GetCache(), Quota: quota, Clouds: clouds, Events: mgr.GetEventRecorder("narthex"), Clock: r.env.Clock,
		Admits: r.Admits, PollInterval: r.PollInterval, SweepInterval: r.SweepInterval,
	}
	if err := pools.SetupWithManager(mgr); err != nil {
		return err
	}
	vms := &vm.Reconciler{
		Live: live, Cached: mgr.GetCache(), Clouds: clouds, OtherVMs: quota, Events: events, Clock: r.env.Clock, PollInterval: r.PollInterval,
	}
	if err := vms.SetupWithManager(ctx, mgr); err != nil {
		return err
	}
	exportMetrics := func(ctx context.Context) error { return quota.ExportMetrics(ctx, metrics.Registry, r.env.Clock) }
	for _, runnable := range []manager.RunnableFunc{events.Start, exportMetrics} {
		if err := mgr.Add(runnable); err != nil {
			return err
		}
	}
	ungater := &queue.Ungater{Quota: quota, Fence: fence, Client: live, Events: events, Clock: r.env.Clock, Log: r.env.Log}
	return ungater.Run(ctx)
}
