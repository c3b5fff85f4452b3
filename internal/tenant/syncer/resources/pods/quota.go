package pods

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	helpers "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

func podBytes(pod *corev1.Pod) resource.Quantity {
	return syncer.Count(pod.ObjectMeta.Size() + pod.Spec.Size())
}

// podCharge returns what a pod counts against the quota. As a ResourceQuota does, it refuses a pod that
// leaves out a limited amount of CPU or memory, since such a pod would be both free and unbounded.
func podCharge(source *corev1.Pod, isLimited func(corev1.ResourceName) bool) (corev1.ResourceList, error) {
	for _, name := range []corev1.ResourceName{
		corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory,
	} {
		if isLimited(name) && !specifies(&source.Spec, name) {
			return nil, translate.Refusal(fmt.Sprintf("the cluster has a quota of %s, so every container must state it", name))
		}
	}
	charge := corev1.ResourceList{corev1.ResourcePods: syncer.Count(1), syncer.ResourceBytes: podBytes(source)}
	options := helpers.PodResourcesOptions{ExcludeOverhead: true}
	for name, amount := range helpers.PodRequests(source, options) {
		charge["requests."+name] = amount
	}
	for name, amount := range helpers.PodLimits(source, options) {
		charge["limits."+name] = amount
	}
	return charge, nil
}

// specifies reports whether the pod as a whole, or else each of its containers, has a value for a name such as requests.cpu.
func specifies(spec *corev1.PodSpec, quotaName corev1.ResourceName) bool {
	list, name, _ := strings.Cut(string(quotaName), ".")
	isMissing := func(r corev1.ResourceRequirements) bool {
		amounts := r.Requests
		if list == "limits" {
			amounts = r.Limits
		}
		return amounts.Name(corev1.ResourceName(name), resource.DecimalSI).IsZero()
	}
	if spec.Resources != nil && !isMissing(*spec.Resources) {
		return true
	}
	containers := slices.Concat(spec.InitContainers, spec.Containers)
	return !slices.ContainsFunc(containers, func(c corev1.Container) bool { return isMissing(c.Resources) })
}

// copyCharge counts the Service variables only by their size, since the tenant did not create their ConfigMap.
func copyCharge(k syncer.Key, object client.Object) corev1.ResourceList {
	if secret, isSecret := object.(*corev1.Secret); isSecret {
		size := (&corev1.Secret{Data: secret.Data}).Size()
		return corev1.ResourceList{corev1.ResourceSecrets: syncer.Count(1), syncer.ResourceBytes: syncer.Count(size)}
	}
	configMap := object.(*corev1.ConfigMap)
	size := (&corev1.ConfigMap{Data: configMap.Data, BinaryData: configMap.BinaryData}).Size()
	charge := corev1.ResourceList{syncer.ResourceBytes: syncer.Count(size)}
	if !translate.IsServiceLinks(k.Kind, k.Name) {
		charge[corev1.ResourceConfigMaps] = syncer.Count(1)
	}
	return charge
}
