package policy

import (
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// restoreSpec applies the chain's edits to the fields in which the requested spec differs from the stored one, old.
//
// A second "kubectl apply" sends the author's values again, where the stored pod has the policy's, and the
// API server would refuse that as a change. A new image gets the same edit that the first one got.
func restoreSpec(old, requested, mutated *corev1.PodSpec, sidecars []string) {
	restoreFields(old, requested, mutated)
	restoreContainers(old.InitContainers, requested.InitContainers, mutated.InitContainers, sidecars)
	restoreContainers(old.Containers, requested.Containers, mutated.Containers, nil)
	requested.Tolerations = restoreTolerations(old.Tolerations, requested.Tolerations, mutated.Tolerations)
}

// restoreFields reverts each requested change that the chain would undo. It leaves lists of
// containers to restoreContainers, unless their length has changed.
func restoreFields[T corev1.PodSpec | corev1.Container](old, requested, mutated *T) {
	for f, value := range reflect.ValueOf(requested).Elem().Fields() {
		was, forced := reflect.ValueOf(old).Elem().FieldByIndex(f.Index), reflect.ValueOf(mutated).Elem().FieldByIndex(f.Index)
		if f.Type == reflect.TypeFor[[]corev1.Container]() && value.Len() == was.Len() {
			continue
		}
		if !equality.Semantic.DeepEqual(value.Interface(), was.Interface()) && equality.Semantic.DeepEqual(forced.Interface(), was.Interface()) {
			value.Set(forced)
		}
	}
}

// restoreContainers skips the sidecars. They are in no author's manifest, so
// a change to one is deliberate, and Check refuses it.
func restoreContainers(old, requested, mutated []corev1.Container, sidecars []string) {
	for i := range requested {
		c := &requested[i]
		named := func(other corev1.Container) bool { return other.Name == c.Name }
		was, forced := slices.IndexFunc(old, named), slices.IndexFunc(mutated, named)
		if was < 0 || forced < 0 || slices.Contains(sidecars, c.Name) {
			continue
		}
		if c.Image != old[was].Image {
			c.Image = mutated[forced].Image
		}
		restoreFields(&old[was], c, &mutated[forced])
	}
}

// restoreTolerations goes item by item, since the chain need not put them back in their stored order.
func restoreTolerations(old, requested, mutated []corev1.Toleration) []corev1.Toleration {
	has := func(list []corev1.Toleration, t corev1.Toleration) bool {
		return slices.ContainsFunc(list, func(other corev1.Toleration) bool { return equality.Semantic.DeepEqual(other, t) })
	}
	for _, t := range old {
		if has(requested, t) || !has(mutated, t) {
			continue
		}
		if i := slices.IndexFunc(requested, func(other corev1.Toleration) bool { return other.MatchToleration(&t) }); i >= 0 {
			requested[i] = t
		} else {
			requested = append(requested, t)
		}
	}
	return requested
}
