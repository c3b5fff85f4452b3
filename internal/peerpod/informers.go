package peerpod

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/changes"
	"github.com/narthex-dev/narthex/internal/peerpod/queue"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

// adaptorDiscoveryInterval is how often to look for the CRD of a cloud-api-adaptor that is installed later.
const adaptorDiscoveryInterval = 30 * time.Second

// waitForPool returns once the cluster has a VMPool.
func waitForPool(ctx context.Context, informers cache.Informers) error {
	found := make(chan struct{})
	signal := sync.OnceFunc(func() { close(found) })
	if err := observe(ctx, informers, &v1alpha1.VMPool{}, func(*v1alpha1.VMPool, bool) { signal() }); err != nil {
		return err
	}
	select {
	case <-found:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fillQuotaCache returns a cache that has seen everything that holds a slot. The manager's informers keep it up to date.
func fillQuotaCache(ctx context.Context, mgr manager.Manager, clock clock.Clock) (*queue.QuotaCache, error) {
	quota, informers := queue.NewQuotaCache(), mgr.GetCache()
	if err := observe(ctx, informers, metadataOf("", "v1", "Namespace"), quota.ObserveNamespace); err != nil {
		return nil, err
	}
	if err := observe(ctx, informers, &v1alpha1.VMPool{}, quota.ObservePool); err != nil {
		return nil, err
	}
	if err := observe(ctx, informers, &corev1.Pod{}, quota.ObservePod); err != nil {
		return nil, err
	}
	if err := observe(ctx, informers, &v1alpha1.PodVM{}, quota.ObservePodVM); err != nil {
		return nil, err
	}
	if err := observe(ctx, informers, &corev1.ConfigMap{}, func(intent *corev1.ConfigMap, deleted bool) {
		podVM, open := vm.DecodeIntent(intent)
		quota.ObserveIntent(podVM, open && !deleted)
	}); err != nil {
		return nil, err
	}
	if err := observePeerPods(ctx, mgr, quota, clock); err != nil {
		return nil, err
	}
	return quota, nil
}

// observePeerPods counts a cloud-api-adaptor's VMs. If its CRD is not installed, it keeps looking in the background.
func observePeerPods(ctx context.Context, mgr manager.Manager, quota *queue.QuotaCache, clock clock.Clock) error {
	try := func(ctx context.Context) error {
		return observe(ctx, mgr.GetCache(), metadataOf("confidentialcontainers.org", "v1alpha1", "PeerPod"), quota.ObservePeerPod)
	}
	if err := try(ctx); !meta.IsNoMatchError(err) {
		return err
	}
	return mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for {
			select {
			case <-ctx.Done():
				return nil
			case <-clock.After(adaptorDiscoveryInterval):
			}
			if try(ctx) == nil {
				return nil
			}
		}
	}))
}

// observe passes every change to a kind's objects to handle. It returns once handle has seen those that exist.
func observe[T client.Object](ctx context.Context, informers cache.Informers, kind T, handle func(object T, deleted bool)) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	registration, err := informer.AddEventHandler(changes.Handler(handle))
	if err != nil {
		return err
	}
	if !toolscache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		return ctx.Err()
	}
	return nil
}

func metadataOf(group, version, kind string) *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: group, Version: version, Kind: kind})
	return object
}
