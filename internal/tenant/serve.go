// Package tenant runs the pods of other API servers in this cluster, under its pod
// policy. It has two roles: tenants, which syncs them, and tenant-proxy, which serves their logs and streams.
package tenant

import (
	"context"
	"log/slog"
	"sync"

	nodev1 "k8s.io/api/node/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources"
)

// Options configure the tenants role.
type Options struct {
	// ProxyAddress is the HOST:PORT of the kubelet proxy that tenants are given.
	ProxyAddress string
	// WatchPolicies makes mgr follow the PodPolicies. Its result returns those in force, or an error until
	// they have been read. The pools' steps are not among them, because the host's webhook runs those.
	WatchPolicies func(ctx context.Context, env operator.Env, mgr manager.Manager) (func() (*policy.Chain, error), error)
}

type leader struct {
	operator.Install
	log    *slog.Logger
	cached cache.Cache
	host   *syncer.Host
	gauges gauges
}

// Run runs the tenants role until ctx ends.
func (o Options) Run(ctx context.Context, env operator.Env) error {
	gauges := newGauges()
	if err := gauges.register(); err != nil {
		return err
	}
	env.SetReadyCheck(healthz.Ping)
	return env.Lead(ctx, func(ctx context.Context) error { return o.runTerm(ctx, env, gauges) })
}

func (o Options) runTerm(ctx context.Context, env operator.Env, gauges gauges) error {
	mgr, err := env.NewManager(cache.Options{})
	if err != nil {
		return err
	}
	chain, err := o.WatchPolicies(ctx, env, mgr)
	if err != nil {
		return err
	}
	live, err := client.NewWithWatch(mgr.GetConfig(), client.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), FieldOwner: operator.FieldOwner,
	})
	if err != nil {
		return err
	}
	l := &leader{Install: env.Install, log: env.Log, cached: mgr.GetCache(), gauges: gauges, host: &syncer.Host{
		Live: live, Resources: resources.All, Chain: chain, User: env.User(operator.Tenants), ProxyUser: env.User(operator.TenantProxy),
		ProxyAddress: o.ProxyAddress, Clock: env.Clock, Log: env.Log,
	}}
	l.host.RuntimeClass = func(ctx context.Context, name string) (*nodev1.RuntimeClass, error) {
		class := &nodev1.RuntimeClass{}
		if err := l.cached.Get(ctx, client.ObjectKey{Name: name}, class); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return class, nil
	}
	if err := mgr.Add(manager.RunnableFunc(l.run)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

func (l *leader) run(ctx context.Context) error {
	informer, err := l.cached.GetInformer(ctx, &v1alpha1.Tenant{})
	if err != nil {
		return err
	}
	r := &roster{leader: l, keepers: map[string]*keeper{}}
	// A cluster without a tenant watches nothing more.
	r.startHost = sync.OnceValue(func() error { return l.host.Start(ctx) })
	if _, err := informer.AddEventHandler(r.handler(ctx)); err != nil {
		return err
	}
	l.host.UpdateRoleBindings(ctx)
	<-ctx.Done()
	r.running.Wait()
	return nil
}
