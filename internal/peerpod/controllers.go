package peerpod

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/pool"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

// vmWorkers bounds the cloud calls that are under way at one time.
const vmWorkers = 32

// controllerSpec describes one controller. The manager cannot run these, since it never starts one a second time.
type controllerSpec struct {
	name       string
	workers    int
	reconciler reconcile.Reconciler
	sources    []source.Source
}

// runControllers runs them until ctx ends, or one cannot start.
func (l *leader) runControllers(ctx context.Context) error {
	cachedClient, err := client.New(l.mgr.GetConfig(), client.Options{
		HTTPClient: l.mgr.GetHTTPClient(),
		Scheme:     l.mgr.GetScheme(),
		Mapper:     l.mgr.GetRESTMapper(),
		FieldOwner: "narthex",
		Cache:      &client.CacheOptions{Reader: l.cached},
	})
	if err := errors.Join(err,
		l.cached.IndexField(ctx, &v1alpha1.PodVM{}, vm.ByName, func(o client.Object) []string { return []string{o.GetName()} }),
		l.cached.IndexField(ctx, &v1alpha1.PodVM{}, vm.ByPod,
			func(o client.Object) []string { return []string{string(o.(*v1alpha1.PodVM).Spec.Pod.UID)} }),
		l.cached.IndexField(ctx, &v1alpha1.PodVM{}, vm.ByNode,
			func(o client.Object) []string { return []string{o.(*v1alpha1.PodVM).Spec.NodeName} }),
	); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, spec := range l.controllers(cachedClient) {
		group.Go(func() error { return l.runController(ctx, spec) })
	}
	return group.Wait()
}

func (l *leader) runController(ctx context.Context, spec controllerSpec) error {
	c, err := controller.NewUnmanaged(spec.name, controller.Options{
		Reconciler:              spec.reconciler,
		MaxConcurrentReconciles: spec.workers,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](l.PollInterval/2, 30*l.PollInterval),
		Logger:                  l.mgr.GetLogger(),
		SkipNameValidation:      new(true),
	})
	if err != nil {
		return err
	}
	for _, s := range spec.sources {
		if err := c.Watch(s); err != nil {
			return err
		}
	}
	return c.Start(ctx)
}

func (l *leader) controllers(cachedClient client.Client) []controllerSpec {
	on := func(kind client.Object, to handler.MapFunc, when ...predicate.Predicate) source.Source {
		return source.Kind(l.cached, kind, handler.EnqueueRequestsFromMapFunc(to), when...)
	}
	// A controller's own status writes must not cut its backoff short.
	specChanged := predicate.GenerationChangedPredicate{}
	finalizerRemoved := predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return len(e.ObjectNew.GetFinalizers()) < len(e.ObjectOld.GetFinalizers())
	}}
	deleted := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { return false },
		UpdateFunc: func(event.UpdateEvent) bool { return false },
	}
	pools := &pool.Controller{
		Live:          l.live,
		Cached:        l.cached,
		Books:         l.books,
		Clouds:        l.clouds,
		Events:        l.mgr.GetEventRecorder("narthex"),
		SweepInterval: l.SweepInterval,
		Admits:        func(ctx context.Context, class string) (bool, error) { return l.Admits(ctx, l.live, class) },
	}
	vms := &vm.Controller{
		Live:         l.live,
		Cached:       l.cached,
		Clouds:       l.clouds,
		Events:       l.events,
		AdaptorVMs:   l.books.AdaptorVMs,
		UnknownVMs:   l.books.UnknownVMs,
		PollInterval: l.PollInterval,
	}
	return []controllerSpec{
		{"vmpool", 1, pools, []source.Source{on(&v1alpha1.VMPool{}, itself, specChanged)}},
		{"capacity", 4, capacity.Reconciler{Client: cachedClient}, []source.Source{
			on(&corev1.Node{}, itself), on(&v1alpha1.VMPool{}, l.everyNode, specChanged),
		}},
		{"podvm", vmWorkers, vms, []source.Source{
			on(&v1alpha1.PodVM{}, func(ctx context.Context, o client.Object) []reconcile.Request {
				return l.records(ctx, vm.ByPod, string(o.(*v1alpha1.PodVM).Spec.Pod.UID))
			}, predicate.Or[client.Object](specChanged, predicate.AnnotationChangedPredicate{}, finalizerRemoved)),
			on(&corev1.Pod{}, func(ctx context.Context, o client.Object) []reconcile.Request {
				return l.records(ctx, vm.ByPod, string(o.GetUID()))
			}, changeOf(func(pod *corev1.Pod) string { return string(pod.UID) + string(pod.Status.Phase) })),
			on(&corev1.Node{}, func(ctx context.Context, o client.Object) []reconcile.Request {
				return l.records(ctx, vm.ByNode, o.GetName())
			}, changeOf(func(node *corev1.Node) string { return node.Status.NodeInfo.BootID })),
			on(&corev1.ConfigMap{}, l.recordOfIntent, deleted),
			on(&corev1.Secret{}, vms.SecretDeleted, deleted),
		}},
		{"vmintent", 4, reconcile.Func(vms.ReconcileIntent), []source.Source{
			on(&corev1.ConfigMap{}, itself), on(&v1alpha1.PodVM{}, l.intentOfRecord, deleted),
		}},
	}
}

func (l *leader) recordOfIntent(ctx context.Context, intent client.Object) []reconcile.Request {
	record, _ := vm.RecordOf(intent.(*corev1.ConfigMap))
	return l.records(ctx, vm.ByName, record.Name)
}

func (l *leader) intentOfRecord(_ context.Context, record client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: l.SecretNamespace, Name: vm.IntentName(record.GetUID())}}}
}

func changeOf[T client.Object](what func(T) string) predicate.Predicate {
	return predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool { return what(e.ObjectOld.(T)) != what(e.ObjectNew.(T)) }}
}

func itself(_ context.Context, o client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKeyFromObject(o)}}
}

// A cache fails to list only as it stops.

func (l *leader) everyNode(ctx context.Context, _ client.Object) (all []reconcile.Request) {
	var nodes corev1.NodeList
	_ = l.cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	for i := range nodes.Items {
		all = append(all, itself(ctx, &nodes.Items[i])...)
	}
	return all
}

func (l *leader) records(ctx context.Context, index, value string) (all []reconcile.Request) {
	var records v1alpha1.PodVMList
	_ = l.cached.List(ctx, &records, client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	for i := range records.Items {
		all = append(all, itself(ctx, &records.Items[i])...)
	}
	return all
}
