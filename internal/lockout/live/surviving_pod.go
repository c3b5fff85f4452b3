package live

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/seal"
)

// SurvivingPod returns the newest pod that qualifies.
func (p Prober) SurvivingPod(ctx context.Context, workload seal.Workload, since time.Time) (*corev1.Pod, error) {
	pods, err := p.podsOf(ctx, workload)
	if err != nil {
		return nil, fmt.Errorf("looking for a surviving pod: %w", err)
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, pod := range pods {
		if pod.CreationTimestamp.After(since) && revertLaterWrites(&pod, &workload.Template) {
			return &pod, nil
		}
	}
	return nil, nil
}

// podsOf returns the pods that were made from the workload's template, and from no earlier one.
func (p Prober) podsOf(ctx context.Context, workload seal.Workload) ([]corev1.Pod, error) {
	owner, revision, err := p.ownerOfPods(ctx, workload)
	if owner == nil || err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var pods corev1.PodList
	if err := p.Client.List(ctx, &pods, client.InNamespace(workload.Namespace), client.MatchingLabels(revision)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, owner) }), nil
}

// ownerOfPods returns the live object that has the workload's template, and the labels of that revision's pods.
// It returns nil for a bare ReplicaSet, which does not record which template a pod came from.
func (p Prober) ownerOfPods(ctx context.Context, workload seal.Workload) (metav1.Object, labels.Set, error) {
	key := client.ObjectKey{Namespace: workload.Namespace, Name: workload.Name}
	same := func(stored corev1.PodTemplateSpec) bool {
		delete(stored.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		return equality.Semantic.DeepEqual(stored, workload.Template)
	}
	switch workload.Kind {
	case "Deployment":
		var sets appsv1.ReplicaSetList
		if err := p.Client.List(ctx, &sets, client.InNamespace(key.Namespace)); err != nil {
			return nil, nil, err
		}
		for _, set := range sets.Items {
			owner := metav1.GetControllerOf(&set)
			if owner != nil && owner.Kind == workload.Kind && owner.Name == key.Name && same(set.Spec.Template) {
				return &set, set.Spec.Selector.MatchLabels, nil
			}
		}
		return nil, nil, nil
	case "DaemonSet":
		var set appsv1.DaemonSet
		if err := p.Client.Get(ctx, key, &set); err != nil || !same(set.Spec.Template) {
			return nil, nil, err
		}
		return &set, labels.Set{"pod-template-generation": set.Annotations[appsv1.DeprecatedTemplateGeneration]}, nil
	case "StatefulSet":
		var set appsv1.StatefulSet
		if err := p.Client.Get(ctx, key, &set); err != nil || !same(set.Spec.Template) || set.Status.ObservedGeneration != set.Generation {
			return nil, nil, err
		}
		return &set, labels.Set{appsv1.ControllerRevisionHashLabelKey: set.Status.UpdateRevision}, nil
	default:
		return nil, nil, nil
	}
}

// revertLaterWrites removes from a pod what was added after its admission, and reports whether that was possible.
// It can tell because a webhook's mutations have no field manager, and later writes do.
func revertLaterWrites(pod *corev1.Pod, template *corev1.PodTemplateSpec) bool {
	later := []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} // copied from the node at binding
	for _, entry := range pod.ManagedFields {
		var fields struct {
			Metadata map[string]map[string]json.RawMessage `json:"f:metadata"`
			Spec     json.RawMessage                       `json:"f:spec"`
		}
		if entry.FieldsV1 == nil || json.Unmarshal(entry.FieldsV1.GetRawBytes(), &fields) != nil {
			return false
		}
		if _, created := fields.Metadata["f:generateName"]; created || entry.Subresource == "ephemeralcontainers" {
			continue
		}
		if fields.Spec != nil {
			return false
		}
		for _, keys := range fields.Metadata {
			for key := range keys {
				later = append(later, strings.TrimPrefix(key, "f:"))
			}
		}
	}
	for _, key := range later {
		restoreKey(pod.Labels, template.Labels, key)
		restoreKey(pod.Annotations, template.Annotations, key)
	}
	pod.Finalizers = slices.DeleteFunc(pod.Finalizers, func(name string) bool {
		return slices.Contains(later, fmt.Sprintf("v:%q", name)) || name == metav1.FinalizerDeleteDependents ||
			name == metav1.FinalizerOrphanDependents
	})
	pod.Spec.NodeName = template.Spec.NodeName
	return true
}

func restoreKey(current, template map[string]string, key string) {
	if value, was := template[key]; was && current != nil {
		current[key] = value
	} else {
		delete(current, key)
	}
}
