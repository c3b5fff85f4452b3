package poddefault

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// NoScheduleToleration returns the toleration that admission plugins add for a taint's key.
func NoScheduleToleration(key string) corev1.Toleration {
	return corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
}

// PluginTolerations returns the tolerations that PodTolerationRestriction and ExtendedResourceToleration add. Those
// plugins are off by default, and on in many managed clusters. The first also calls MergeTolerations.
func PluginTolerations(pod *corev1.Pod) (added []corev1.Toleration) {
	var keys []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for name := range c.Resources.Requests {
			if strings.Contains(string(name), "/") && !strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix) {
				keys = append(keys, string(name))
			}
		}
	}
	if !IsBestEffort(pod) {
		keys = append(keys, corev1.TaintNodeMemoryPressure)
	}
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		added = append(added, NoScheduleToleration(key))
	}
	return added
}

// IsBestEffort reports whether pod asks for no CPU and no memory.
func IsBestEffort(pod *corev1.Pod) bool {
	asks := func(r corev1.ResourceRequirements) bool {
		return !r.Requests.Cpu().IsZero() || !r.Requests.Memory().IsZero() || !r.Limits.Cpu().IsZero() || !r.Limits.Memory().IsZero()
	}
	containerAsks := func(c corev1.Container) bool { return asks(c.Resources) }
	return !asks(ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{})) &&
		!slices.ContainsFunc(pod.Spec.InitContainers, containerAsks) && !slices.ContainsFunc(pod.Spec.Containers, containerAsks)
}

// MergeTolerations joins lists as the server does: it drops each toleration that another one covers.
func MergeTolerations(lists ...[]corev1.Toleration) (kept []corev1.Toleration) {
	all := slices.Concat(lists...)
	for i, t := range all {
		earlier := func(other corev1.Toleration) bool { return covers(other, t) }
		later := func(other corev1.Toleration) bool { return covers(other, t) && !sameToleration(other, t) }
		if !slices.ContainsFunc(kept, earlier) && !slices.ContainsFunc(all[i+1:], later) {
			kept = append(kept, t)
		}
	}
	return kept
}

func sameToleration(a, b corev1.Toleration) bool {
	return a.MatchToleration(&b) && ptr.Equal(a.TolerationSeconds, b.TolerationSeconds)
}

func covers(wide, t corev1.Toleration) bool {
	exists := wide.Operator == corev1.TolerationOpExists
	shorter := wide.Effect == corev1.TaintEffectNoExecute && wide.TolerationSeconds != nil &&
		(t.TolerationSeconds == nil || *t.TolerationSeconds > *wide.TolerationSeconds)
	return sameToleration(wide, t) ||
		(wide.Key == t.Key || wide.Key == "" && exists) && (wide.Effect == t.Effect || wide.Effect == "") && !shorter &&
			(exists || t.Operator == corev1.TolerationOpEqual && t.Value == wide.Value)
}
