package steps

import (
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

// defaultable are the resources that a LimitRange commonly fills in.
var defaultable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}

// carryResources keeps the existing requests and limits that the policy does not set. A limit
// in the policy fixes the request too, since the request defaults to it.
func carryResources(existing corev1.ResourceRequirements, forced *corev1.ResourceRequirements) {
	for _, name := range defaultable {
		if _, stated := forced.Limits[name]; stated {
			continue
		}
		carry := func(from corev1.ResourceList, to *corev1.ResourceList) {
			quantity, had := from[name]
			if _, stated := (*to)[name]; had && !stated {
				if *to == nil {
					*to = corev1.ResourceList{}
				}
				(*to)[name] = quantity
			}
		}
		carry(existing.Limits, &forced.Limits)
		carry(existing.Requests, &forced.Requests)
	}
}

// fitPodResources makes room for a sidecar in pod-level resources. The API
// server would refuse the pod otherwise, blaming a container its author never wrote.
func fitPodResources(pod *corev1.Pod, added *corev1.Container) error {
	budget := pod.Spec.Resources
	if budget == nil {
		return nil
	}
	defaulted := pod.DeepCopy()
	poddefault.Apply(defaulted)
	needed := resource.AggregateContainerRequests(defaulted, resource.PodResourcesOptions{})
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		need := needed[name]
		if request, stated := budget.Requests[name]; stated && request.Cmp(need) < 0 {
			budget.Requests[name] = need
		}
		if own := added.Resources.Limits[name]; own.Cmp(need) > 0 {
			need = own
		}
		if limit, stated := budget.Limits[name]; stated && limit.Cmp(need) < 0 {
			errs = append(errs, plugin.Refuse(specPath.Child("resources", "limits").Key(string(name)),
				"the pod-level limit of %s leaves no room for the sidecar %s; raise it to %s", &limit, added.Name, &need))
		}
	}
	return errors.Join(errs...)
}
