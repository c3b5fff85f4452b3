package poddefault

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
)

// podResources completes pod-level resources from the containers' and from each other, as servers do from 1.34.
func podResources(pod *corev1.Pod) {
	whole := pod.Spec.Resources
	if whole == nil || len(whole.Requests)+len(whole.Limits) == 0 {
		return
	}
	isHugePages := func(name corev1.ResourceName) bool {
		return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
	}
	complete := func(list *corev1.ResourceList, from corev1.ResourceList, wanted func(corev1.ResourceName) bool) {
		for name, quantity := range from {
			if _, stated := (*list)[name]; stated || !resource.IsSupportedPodLevelResource(name) || !wanted(name) {
				continue
			}
			if *list == nil {
				*list = corev1.ResourceList{}
			}
			(*list)[name] = quantity.DeepCopy()
		}
	}
	complete(&whole.Limits, resource.AggregateContainerLimits(pod, resource.PodResourcesOptions{}), func(name corev1.ResourceName) bool {
		_, requested := whole.Requests[name]
		return isHugePages(name) && !requested
	})
	if len(whole.Limits) == 0 {
		return
	}
	complete(&whole.Requests, resource.AggregateContainerRequests(pod, resource.PodResourcesOptions{}),
		func(name corev1.ResourceName) bool { return !isHugePages(name) })
	complete(&whole.Requests, whole.Limits, func(corev1.ResourceName) bool { return true })
}
