package plugin

import (
	"iter"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Containers yields every init, regular and ephemeral container of pod, with
// its path. Edits to a container are edits to pod.
func Containers(pod *corev1.Pod) iter.Seq2[*field.Path, *corev1.Container] {
	return func(yield func(*field.Path, *corev1.Container) bool) {
		visit := func(list string, c *corev1.Container) bool {
			return yield(field.NewPath("spec", list).Key(c.Name), c)
		}
		for i := range pod.Spec.InitContainers {
			if !visit("initContainers", &pod.Spec.InitContainers[i]) {
				return
			}
		}
		for i := range pod.Spec.Containers {
			if !visit("containers", &pod.Spec.Containers[i]) {
				return
			}
		}
		for i := range pod.Spec.EphemeralContainers {
			if !visit("ephemeralContainers", (*corev1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// NewEphemeralContainers returns the ephemeral containers that pod has and old lacks.
func NewEphemeralContainers(old, pod *corev1.Pod) []corev1.EphemeralContainer {
	had := map[string]bool{}
	for _, c := range old.Spec.EphemeralContainers {
		had[c.Name] = true
	}
	return slices.DeleteFunc(slices.Clone(pod.Spec.EphemeralContainers), func(c corev1.EphemeralContainer) bool { return had[c.Name] })
}
