package seal

import (
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
)

// allowForPluginTolerations makes the seal fit with or without the admission plugins that add tolerations,
// since no object says whether a cluster runs them. They also drop each toleration that another takes in.
func allowForPluginTolerations(pod *corev1.Pod, spec map[string]any) error {
	added := poddefault.PluginTolerations(pod)
	if len(added) == 0 {
		return nil
	}
	kept := poddefault.MergeTolerations(pod.Spec.Tolerations, added)
	tolerations, _ := spec["tolerations"].(bag)
	for _, t := range slices.Concat(pod.Spec.Tolerations, added) {
		written, stays := count(pod.Spec.Tolerations, t), count(kept, t)
		if written == stays && count(added, t) == 0 {
			continue
		}
		item, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&t)
		if err != nil {
			return fmt.Errorf("sealing a toleration: %w", err)
		}
		tolerations.fixed = slices.DeleteFunc(tolerations.fixed, func(fixed any) bool { return reflect.DeepEqual(fixed, item) })
		if written > 0 && stays > 0 {
			tolerations.floating = append(tolerations.floating, item)
		} else {
			tolerations.floating = append(tolerations.floating, optional{item})
		}
	}
	spec["tolerations"] = tolerations
	return nil
}

func count(list []corev1.Toleration, t corev1.Toleration) (n int) {
	for _, other := range list {
		if reflect.DeepEqual(other, t) {
			n++
		}
	}
	return n
}
