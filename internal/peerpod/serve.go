// Package peerpod sizes, queues and limits the pods that run in cloud VMs of their
// own, and makes those VMs. This file starts its controllers on the leader.
package peerpod

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
	"github.com/narthex-dev/narthex/internal/peerpod/providers/aws"
	"github.com/narthex-dev/narthex/internal/peerpod/providers/libvirt"
	"github.com/narthex-dev/narthex/internal/peerpod/queue"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

const (
	fenceName = "narthex-vm-slots"
	// adaptorSearch is how often to look for a cloud-api-adaptor that is installed later.
	adaptorSearch = 30 * time.Second
	restartPause  = time.Second
	// fencedPause is long enough for a deposed leader to learn of the election and exit.
	fencedPause = 15 * time.Second
)

// Options configure the controllers.
type Options struct {
	// Namespace holds the fence's Lease, and SecretNamespace credentials, user data and intents.
	Namespace, SecretNamespace string
	// Admits reports whether the API server sends the pods of a class to Narthex.
	Admits func(ctx context.Context, reader client.Reader, class string) (bool, error)

	CloudTimeout, PollInterval, SweepInterval time.Duration
	CloudRate                                 float64
}

// Validate reports options that are out of range.
func (o Options) Validate() error {
	if min(o.CloudTimeout, o.PollInterval, o.SweepInterval) <= 0 || o.CloudRate <= 0 {
		return errors.New("the cloud's timeout, rate, poll interval and sweep interval must be above zero")
	}
	return nil
}

func connect(ctx context.Context, s provider.Settings) (provider.Provider, error) {
	switch p := s.Pool.Spec.Provider; {
	case p.AWS != nil:
		return aws.New(ctx, s)
	case p.Libvirt != nil:
		return libvirt.New(ctx, s)
	default:
		return nil, errors.New("the pool's provider makes no VMs")
	}
}

// newClouds knows the cluster by the UID of its namespace kube-system.
func (o Options) newClouds(ctx context.Context, live client.Reader) (*vm.Clouds, error) {
	var system corev1.Namespace
	if err := live.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &system); err != nil {
		return nil, err
	}
	return &vm.Clouds{
		Secrets:         live,
		SecretNamespace: o.SecretNamespace,
		Cluster:         string(system.UID),
		Connect:         connect,
		Timeout:         o.CloudTimeout,
		Rate:            o.CloudRate,
		Calls:           vm.NewCallCounter(),
	}, nil
}

// leader is what the controllers share. Each term has its own fence, cache, books and clouds.
type leader struct {
	Options
	mgr    manager.Manager
	log    *slog.Logger
	live   client.Client
	events podEvents
	fence  *queue.Fence
	cached cache.Cache
	books  *queue.Books
	clouds *vm.Clouds
}

// Run runs the peer-pods role until ctx ends.
func (o Options) Run(ctx context.Context, env operator.Env) error {
	o.Namespace, o.SecretNamespace = env.Namespace, env.SecretNamespace
	env.SetReadyCheck(healthz.Ping)
	return env.Lead(ctx, func(ctx context.Context) error { return o.lead(ctx, env) })
}

func (o Options) lead(ctx context.Context, env operator.Env) error {
	mgr, err := env.NewManager(cache.Options{})
	if err != nil {
		return err
	}
	live, err := client.New(mgr.GetConfig(), client.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), FieldOwner: "narthex",
	})
	if err != nil {
		return err
	}
	l := &leader{Options: o, mgr: mgr, log: env.Log, live: live, events: make(podEvents, mostUnsent)}
	if err := mgr.Add(manager.RunnableFunc(l.run)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}

// run starts a new term whenever one fails, since that must not take the webhooks down with it.
func (l *leader) run(ctx context.Context) error {
	for {
		err := l.runTerm(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // the process is stopping
		}
		pause := restartPause
		if errors.Is(err, queue.ErrFenced) {
			pause = fencedPause
		}
		l.log.Error("the peer pod controllers have stopped, and will start again", "error", err, "after", pause)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

// runTerm takes the fence, counts everything anew, and runs the controllers until something fails.
func (l *leader) runTerm(ctx context.Context) error {
	// A cluster without a pool pays for none of this.
	if err := wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		var pools v1alpha1.VMPoolList
		return l.mgr.GetCache().List(ctx, &pools) == nil && len(pools.Items) > 0, nil
	}); err != nil {
		return err
	}
	fence, err := queue.TakeFence(ctx, l.live, client.ObjectKey{Namespace: l.Namespace, Name: fenceName}, l.fence)
	if err != nil {
		return err
	}
	l.fence, l.books = fence, queue.NewBooks()
	if l.clouds, err = l.newClouds(ctx, l.live); err != nil {
		return err
	}
	if l.cached, err = newCache(l.mgr, l.SecretNamespace); err != nil {
		return err
	}
	if err := metrics.Registry.Register(l.clouds.Calls); err != nil {
		return err
	}
	defer metrics.Registry.Unregister(l.clouds.Calls)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.cached.Start(ctx) })
	group.Go(func() error { return l.sendEvents(ctx) })
	group.Go(func() error {
		if err := l.fillBooks(ctx, group); err != nil {
			return err
		}
		group.Go(func() error { return l.runControllers(ctx) })
		group.Go(func() error { return l.books.Meter(ctx, metrics.Registry) })
		return (&queue.Gatekeeper{Books: l.books, Fence: fence, Client: l.live, Events: l.events, Log: l.log}).Run(ctx)
	})
	return group.Wait()
}

func metadataOf(group, version, kind string) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: version, Kind: kind})
	return object
}

// fillBooks returns once the books hold everything that takes a slot.
func (l *leader) fillBooks(ctx context.Context, group *errgroup.Group) error {
	l.cached.WaitForCacheSync(ctx)
	followAdaptor := func() error {
		return follow(ctx, l.cached, metadataOf("confidentialcontainers.org", "v1alpha1", "PeerPod"), l.books.PeerPod)
	}
	for _, step := range []func() error{
		func() error { return follow(ctx, l.cached, metadataOf("", "v1", "Namespace"), l.books.Namespace) },
		func() error { return follow(ctx, l.cached, &v1alpha1.VMPool{}, l.books.Pool) },
		func() error { return follow(ctx, l.cached, &corev1.Pod{}, l.books.Pod) },
		func() error { return follow(ctx, l.cached, &v1alpha1.PodVM{}, l.books.PodVM) },
		func() error {
			return follow(ctx, l.cached, &corev1.ConfigMap{}, func(intent *corev1.ConfigMap, gone bool) {
				record, open := vm.RecordOf(intent)
				l.books.Intent(record, open && !gone)
			})
		},
		func() error {
			if err := followAdaptor(); !meta.IsNoMatchError(err) {
				return err
			}
			group.Go(func() error {
				return wait.PollUntilContextCancel(ctx, adaptorSearch, false, func(context.Context) (bool, error) {
					return followAdaptor() == nil, nil
				})
			})
			return nil
		},
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}
