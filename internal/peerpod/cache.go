package peerpod

import (
	"context"
	"maps"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

// webhookConfigurationName names the two objects that Options.Admits reads. The role may watch no others.
const webhookConfigurationName = "narthex"

// cacheOptions watches every pod, because no selector picks pods by runtime class,
// and a pod that admission never saw has no label. So it keeps very little of each.
func cacheOptions(secretNamespace string) (cache.Options, error) {
	isIntent, err := labels.Parse(vm.IntentLabel)
	if err != nil {
		return cache.Options{}, err
	}
	namespaces := map[string]cache.Config{secretNamespace: {}}
	ownWebhooks := cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", webhookConfigurationName)}
	return cache.Options{
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Secret{}:                              {Namespaces: namespaces},
			&corev1.ConfigMap{}:                           {Namespaces: namespaces, Label: isIntent},
			&admissionv1.MutatingWebhookConfiguration{}:   ownWebhooks,
			&admissionv1.ValidatingWebhookConfiguration{}: ownWebhooks,
		},
		DefaultTransform: trim,
		NewInformer: func(
			source toolscache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers toolscache.Indexers,
		) toolscache.SharedIndexInformer {
			return crds.NewInformer(withConsistentList(source), kind, resync, indexers)
		},
	}, nil
}

// withConsistentList makes an informer start from the latest state. By default it accepts
// whatever an API server has cached, which may be older than the previous leader's writes.
func withConsistentList(source toolscache.ListerWatcher) toolscache.ListerWatcher {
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

// trim drops the fields that the controllers do not read.
func trim(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Pod:
		return trimPod(object), nil
	case *corev1.Node:
		return trimNode(object), nil
	case *corev1.Secret:
		return trimSecret(object), nil
	default:
		return cache.TransformStripManagedFields()(object)
	}
}

func trimMeta(meta metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		CreationTimestamp: meta.CreationTimestamp, DeletionTimestamp: meta.DeletionTimestamp,
	}
}

func filterKeys[K comparable, V any](all map[K]V, keep func(K) bool) map[K]V {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(key K, _ V) bool { return !keep(key) })
	return kept
}

func trimPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{ObjectMeta: trimMeta(pod.ObjectMeta), Status: corev1.PodStatus{Phase: pod.Status.Phase}}
	if pod.Spec.RuntimeClassName == nil {
		return trimmed
	}
	sizes := func(containers []corev1.Container) (kept []corev1.Container) {
		for _, c := range containers {
			kept = append(kept, corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return kept
	}
	trimmed.Annotations = filterKeys(pod.Annotations, func(key string) bool {
		return sizing.UsesAnnotation(key) || key == v1alpha1.ReleasedAnnotation
	})
	trimmed.Spec = corev1.PodSpec{
		RuntimeClassName: pod.Spec.RuntimeClassName, NodeName: pod.Spec.NodeName, SchedulingGates: pod.Spec.SchedulingGates,
		Resources: pod.Spec.Resources, InitContainers: sizes(pod.Spec.InitContainers), Containers: sizes(pod.Spec.Containers),
	}
	return trimmed
}

func trimNode(node *corev1.Node) *corev1.Node {
	isSlot := func(name corev1.ResourceName) bool { return name == v1alpha1.VMResource }
	trimmed := &corev1.Node{ObjectMeta: trimMeta(node.ObjectMeta), Status: corev1.NodeStatus{
		Capacity:    filterKeys(node.Status.Capacity, isSlot),
		Allocatable: filterKeys(node.Status.Allocatable, isSlot),
		NodeInfo:    corev1.NodeSystemInfo{BootID: node.Status.NodeInfo.BootID},
	}}
	trimmed.Labels = node.Labels
	trimmed.Annotations = filterKeys(node.Annotations, func(key string) bool {
		return key == capacity.OwnAnnotation || key == capacity.AdaptorAnnotation
	})
	return trimmed
}

// trimSecret keeps user data whole, so that it can be restored if it is deleted.
func trimSecret(secret *corev1.Secret) *corev1.Secret {
	if !strings.HasPrefix(secret.Name, v1alpha1.UserDataSecretPrefix) {
		return &corev1.Secret{ObjectMeta: trimMeta(secret.ObjectMeta)}
	}
	secret.ManagedFields = nil
	return secret
}
