package peerpod

import (
	"context"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/changes"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

// newCache watches every pod, since no selector picks them by runtime class and one
// that admission never saw has no label. So it keeps very little of each.
func newCache(mgr manager.Manager, secretNamespace string) (cache.Cache, error) {
	isIntent, err := labels.Parse(vm.IntentLabel)
	if err != nil {
		return nil, err
	}
	return cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:    {Namespaces: map[string]cache.Config{secretNamespace: {}}},
			&corev1.ConfigMap{}: {Namespaces: map[string]cache.Config{secretNamespace: {}}, Label: isIntent},
		},
		DefaultTransform: func(object any) (any, error) {
			switch object := object.(type) {
			case *corev1.Pod:
				return slimPod(object), nil
			case *corev1.Node:
				return slimNode(object), nil
			case *corev1.Secret:
				return slimSecret(object), nil
			default:
				return cache.TransformStripManagedFields()(object)
			}
		},
		NewInformer: func(
			source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers,
		) toolscache.SharedIndexInformer {
			return crds.NewInformer(current(source), kind, resync, indexers)
		},
	})
}

// current keeps an informer from starting with whatever an API server happens to
// have, which may be older than what an earlier leader did.
func current(source toolscache.ListerWatcher) toolscache.ListerWatcher {
	inner := toolscache.ToListerWatcherWithContext(source)
	return &toolscache.ListWatch{
		WatchFuncWithContext: inner.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			if o.ResourceVersion == "0" {
				o.ResourceVersion = ""
			}
			return inner.ListWithContext(ctx, o)
		},
	}
}

func identity(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		CreationTimestamp: meta.CreationTimestamp, DeletionTimestamp: meta.DeletionTimestamp,
	}
}

func only[K comparable, V any](all map[K]V, keep func(K) bool) map[K]V {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key K, _ V) bool { return !keep(key) })
	return kept
}

func slimPod(pod *corev1.Pod) *corev1.Pod {
	slim := &corev1.Pod{ObjectMeta: identity(pod.ObjectMeta), Status: corev1.PodStatus{Phase: pod.Status.Phase}}
	if pod.Spec.RuntimeClassName == nil {
		return slim
	}
	sizes := func(containers []corev1.Container) (kept []corev1.Container) {
		for _, c := range containers {
			kept = append(kept, corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return kept
	}
	slim.Annotations = only(pod.Annotations, func(key string) bool { return sizing.Reads(key) || key == v1alpha1.ReleasedAnnotation })
	slim.Spec = corev1.PodSpec{
		RuntimeClassName: pod.Spec.RuntimeClassName, NodeName: pod.Spec.NodeName, SchedulingGates: pod.Spec.SchedulingGates,
		Resources: pod.Spec.Resources, InitContainers: sizes(pod.Spec.InitContainers), Containers: sizes(pod.Spec.Containers),
	}
	return slim
}

func slimNode(node *corev1.Node) *corev1.Node {
	isSlot := func(name corev1.ResourceName) bool { return name == v1alpha1.VMResource }
	slim := &corev1.Node{ObjectMeta: identity(node.ObjectMeta), Status: corev1.NodeStatus{
		Capacity:    only(node.Status.Capacity, isSlot),
		Allocatable: only(node.Status.Allocatable, isSlot),
		NodeInfo:    corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID},
	}}
	slim.Labels = node.Labels
	slim.Annotations = only(node.Annotations, func(key string) bool {
		return key == capacity.OwnAnnotation || key == capacity.AdaptorAnnotation
	})
	return slim
}

// slimSecret keeps user data whole, so that it can be put back if it is deleted.
func slimSecret(secret *corev1.Secret) *corev1.Secret {
	if !strings.HasPrefix(secret.Name, v1alpha1.UserDataSecretPrefix) {
		return &corev1.Secret{ObjectMeta: identity(secret.ObjectMeta)}
	}
	secret.ManagedFields = nil
	return secret
}

// follow hands every object of a kind to record, and returns once it has had those that exist.
func follow[T client.Object](ctx context.Context, informers cache.Informers, kind T, record func(object T, gone bool)) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	handle, err := informer.AddEventHandler(changes.Handler(record))
	if err == nil && !toolscache.WaitForCacheSync(ctx.Done(), handle.HasSynced) {
		err = ctx.Err()
	}
	return err
}
