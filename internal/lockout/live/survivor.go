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

// Survivor implements lockout.Witness. It prefers the newest pod.
func (w Witness) Survivor(ctx context.Context, workload seal.Workload, since time.Time) (*corev1.Pod, error) {
	pods, err := w.podsOf(ctx, workload)
	if err != nil {
		return nil, fmt.Errorf("looking for a surviving pod: %w", err)
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, pod := range pods {
		if pod.CreationTimestamp.After(since) && rewind(&pod, &workload.Template) {
			return &pod, nil
		}
	}
	return nil, nil
}

// podsOf returns the pods that were made from the workload's template, and from no earlier one.
func (w Witness) podsOf(ctx context.Context, workload seal.Workload) ([]corev1.Pod, error) {
	owner, revision, err := w.maker(ctx, workload)
	if owner == nil || err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	var pods corev1.PodList
	if err := w.Client.List(ctx, &pods, client.InNamespace(workload.Namespace), client.MatchingLabels(revision)); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, owner) }), nil
}

// maker returns the stored object that has the workload's template, and the labels of
// its pods. A bare ReplicaSet keeps no record of which template made a pod, and gives none.
func (w Witness) maker(ctx context.Context, workload seal.Workload) (metav1.Object, labels.Set, error) {
	key := client.ObjectKey{Namespace: workload.Namespace, Name: workload.Name}
	same := func(stored corev1.PodTemplateSpec) bool {
		delete(stored.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		return equality.Semantic.DeepEqual(stored, workload.Template)
	}
	switch workload.Kind {
	case "Deployment":
		var sets appsv1.ReplicaSetList
		err := w.Client.List(ctx, &sets, client.InNamespace(key.Namespace))
		for _, set := range sets.Items {
			owner := metav1.GetControllerOf(&set)
			if owner != nil && owner.Kind == workload.Kind && owner.Name == key.Name && same(set.Spec.Template) {
				return &set, set.Spec.Selector.MatchLabels, nil
			}
		}
		return nil, nil, err
	case "DaemonSet":
		var set appsv1.DaemonSet
		if err := w.Client.Get(ctx, key, &set); err != nil || !same(set.Spec.Template) {
			return nil, nil, err
		}
		return &set, labels.Set{"pod-template-generation": set.Annotations[appsv1.DeprecatedTemplateGeneration]}, nil
	case "StatefulSet":
		var set appsv1.StatefulSet
		if err := w.Client.Get(ctx, key, &set); err != nil || !same(set.Spec.Template) || set.Status.ObservedGeneration != set.Generation {
			return nil, nil, err
		}
		return &set, labels.Set{appsv1.ControllerRevisionHashLabelKey: set.Status.UpdateRevision}, nil
	default:
		return nil, nil, nil
	}
}

// rewind takes from a pod what was added after its admission, and reports whether that
// was possible. A webhook's edits have no field manager, and later writers' do.
func rewind(pod *corev1.Pod, template *corev1.PodTemplateSpec) bool {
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
		restore(pod.Labels, template.Labels, key)
		restore(pod.Annotations, template.Annotations, key)
	}
	pod.Finalizers = slices.DeleteFunc(pod.Finalizers, func(name string) bool {
		return slices.Contains(later, fmt.Sprintf("v:%q", name)) || name == metav1.FinalizerDeleteDependents ||
			name == metav1.FinalizerOrphanDependents
	})
	pod.Spec.NodeName = template.Spec.NodeName
	return true
}

func restore(have, written map[string]string, key string) {
	if value, was := written[key]; was && have != nil {
		have[key] = value
	} else {
		delete(have, key)
	}
}
