package policy

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/plugin"
)

// clearStale handles a pass that changed a new pod's runtime or priority class.
// The API server has already copied the old class's values into the pod. It
// copies the new class's after the webhook, and refuses the pod if they clash.
//
// It returns the original pod without those values, and the step that changed the class. The pod is nil if nothing is stale.
func (r *pass) clearStale(ctx context.Context, result Result) (*corev1.Pod, StepRef, error) {
	runtimeChanged := func(a, b *corev1.Pod) bool { return !ptr.Equal(a.Spec.RuntimeClassName, b.Spec.RuntimeClassName) }
	priorityChanged := func(a, b *corev1.Pod) bool { return a.Spec.PriorityClassName != b.Spec.PriorityClassName }
	old := r.original
	staleRuntime := runtimeChanged(old, result.Pod) && (old.Spec.RuntimeClassName != nil || old.Spec.Overhead != nil)
	stalePriority := priorityChanged(old, result.Pod) && (old.Spec.Priority != nil || old.Spec.PreemptionPolicy != nil)
	if r.in.Operation != plugin.Create || !staleRuntime && !stalePriority {
		return nil, StepRef{}, nil
	}
	var cause StepRef
	for _, record := range result.Records {
		if staleRuntime && runtimeChanged(record.Before, record.After) || stalePriority && priorityChanged(record.Before, record.After) {
			cause = record.StepRef
		}
	}
	pod := old.DeepCopy()
	if stalePriority {
		pod.Spec.Priority, pod.Spec.PreemptionPolicy = nil, nil
	}
	if staleRuntime {
		pod.Spec.Overhead = nil
	}
	if staleRuntime && pod.Spec.RuntimeClassName != nil {
		class, err := r.runtimeClass(ctx, *pod.Spec.RuntimeClassName)
		if err != nil {
			return nil, cause, err
		}
		if class != nil && class.Scheduling != nil {
			removeScheduling(&pod.Spec, class.Scheduling)
		}
	}
	return pod, cause, nil
}

func removeScheduling(spec *corev1.PodSpec, scheduling *nodev1.Scheduling) {
	for key, value := range scheduling.NodeSelector {
		if spec.NodeSelector[key] == value {
			delete(spec.NodeSelector, key)
		}
	}
	spec.Tolerations = slices.DeleteFunc(spec.Tolerations, func(t corev1.Toleration) bool {
		return slices.ContainsFunc(scheduling.Tolerations, func(s corev1.Toleration) bool { return equality.Semantic.DeepEqual(s, t) })
	})
}
