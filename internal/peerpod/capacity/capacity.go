// Package capacity advertises each worker's VM slots as an extended resource in its Node's status.
package capacity

import (
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const (
	// OwnAnnotation holds the capacity that Narthex last wrote. Narthex removes no other value.
	OwnAnnotation = "narthex.dev/vm-capacity"
	// AdaptorAnnotation is left by a cloud-api-adaptor that has advertised a capacity.
	AdaptorAnnotation = "kata.peerpods.io/caa-owner"

	// defaultPerNode is as many pods as a kubelet runs by default.
	defaultPerNode = 110
)

// SelectsNode reports whether a node is one of the pool's workers.
func SelectsNode(pool *v1alpha1.VMPool, node *corev1.Node) bool {
	return labels.SelectorFromValidatedSet(pool.Spec.NodeSelector).Matches(labels.Set(node.Labels))
}

// PerNode returns the slots that a pool gives each worker.
func PerNode(pool *v1alpha1.VMPool) int64 {
	return int64(ptr.Deref(pool.Spec.Limits.PerNode, defaultPerNode))
}

func slotsIn(list corev1.ResourceList) (slots string, present bool) {
	quantity, present := list[v1alpha1.VMResource]
	return strconv.FormatInt(quantity.Value(), 10), present
}

// Patch returns the patch that gives node the capacity that pools call for, or nil if it needs none.
func Patch(node *corev1.Node, pools []v1alpha1.VMPool) client.Patch {
	var sum int64
	inPool, inExternalPool := false, false
	for _, pool := range v1alpha1.PoolsByClass(pools) {
		// A pool that is being deleted releases no more pods, and its running pods need no capacity.
		if SelectsNode(pool, node) && pool.DeletionTimestamp == nil {
			inPool, sum = true, sum+PerNode(pool)
			inExternalPool = inExternalPool || pool.Spec.Provider.External != nil
		}
	}
	want := strconv.FormatInt(sum, 10)
	lastWritten, annotated := node.Annotations[OwnAnnotation]
	current, present := slotsIn(node.Status.Capacity)
	allocatable, _ := slotsIn(node.Status.Allocatable)
	_, hasAdaptor := node.Annotations[AdaptorAnnotation]
	// Zero is not another writer's value: a kubelet that registers again resets the capacity to it.
	setByOthers := current != "0" && current != lastWritten
	leaveToOthers := setByOthers && (!inPool || inExternalPool && hasAdaptor)
	switch {
	case (leaveToOthers || !inPool) && !annotated:
		return nil
	case leaveToOthers:
		return annotationPatch(node, nil).encode()
	case !inPool:
		return capacityPatch(node, nil).encode()
	case !present || current != want || allocatable != want || lastWritten != want:
		return capacityPatch(node, &want).encode()
	default:
		return nil
	}
}

// mergePatch is a JSON merge patch, in which a nil value removes its key.
type mergePatch map[string]any

func annotationPatch(node *corev1.Node, slots *string) mergePatch {
	return mergePatch{"metadata": mergePatch{"resourceVersion": node.ResourceVersion, "annotations": mergePatch{OwnAnnotation: slots}}}
}

// capacityPatch sets allocatable too, so that the scheduler need not wait for the kubelet to copy the capacity.
func capacityPatch(node *corev1.Node, slots *string) mergePatch {
	patch, resources := annotationPatch(node, slots), mergePatch{string(v1alpha1.VMResource): slots}
	patch["status"] = mergePatch{"capacity": resources, "allocatable": resources}
	return patch
}

func (p mergePatch) encode() client.Patch {
	data, _ := json.Marshal(p) // maps of strings always encode
	return client.RawPatch(types.MergePatchType, data)
}
