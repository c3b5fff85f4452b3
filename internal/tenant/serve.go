// Package tenant runs the pods of other API servers in this cluster, under its pod
// policy. The leader syncs them all, and every replica serves the kubelet proxy.
package tenant

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/proxy"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
)

// Options configure the syncer and the proxy.
type Options struct {
	Enabled         bool
	SecretNamespace string
	// User is the name by which the host knows Narthex.
	User string
	// ProxyListen is where the proxy listens, and ProxyAddress the HOST:PORT that tenants are given.
	ProxyListen, ProxyAddress string
	// ProxyCertDir has tls.crt and tls.key. Without it the proxy signs its own, as a kubelet does.
	ProxyCertDir string
	// Chain returns the policies in force, without the pools' steps: the host's webhook runs those.
	Chain func() (*policy.Chain, error)
}

type leader struct {
	Options
	log    *slog.Logger
	cached cache.Cache
	host   *syncer.Host
	gauges gauges
}

// Add puts the proxy and the syncer into mgr.
func (o Options) Add(mgr manager.Manager, log *slog.Logger) error {
	if !o.Enabled {
		return nil
	}
	config := rest.CopyConfig(mgr.GetConfig())
	config.ContentType = runtime.ContentTypeProtobuf
	typed, typedErr := kubernetes.NewForConfigAndClient(config, mgr.GetHTTPClient())
	names, namesErr := metadata.NewForConfigAndClient(config, mgr.GetHTTPClient())
	live, liveErr := client.New(mgr.GetConfig(), client.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), FieldOwner: "narthex",
	})
	handler, proxyErr := proxy.New(mgr.GetConfig(), mgr.GetCache(), mgr.GetAPIReader())
	l := &leader{
		Options: o,
		log:     log,
		cached:  mgr.GetCache(),
		gauges:  newGauges(),
		host: &syncer.Host{
			Clients: syncer.Clients{Typed: typed, Metadata: names, Live: live}, Chain: o.Chain, User: o.User, ProxyAddress: o.ProxyAddress, Log: log,
		},
	}
	l.host.RuntimeClass = func(ctx context.Context, name string) (*nodev1.RuntimeClass, error) {
		class := &nodev1.RuntimeClass{}
		if err := l.cached.Get(ctx, client.ObjectKey{Name: name}, class); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return class, nil
	}
	return errors.Join(typedErr, namesErr, liveErr, proxyErr, l.gauges.register(),
		mgr.Add(proxyServer{Options: o, handler: handler}),
		mgr.Add(manager.RunnableFunc(l.run)))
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
	<-ctx.Done()
	r.running.Wait()
	return nil
}
