// Package capacity keeps each worker's count of VM slots in its Node's status.
package capacity

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const (
	// OwnAnnotation is the capacity that Narthex last wrote. It withdraws no other.
	OwnAnnotation = "narthex.dev/vm-capacity"
	// AdaptorAnnotation is left by a cloud-api-adaptor that has advertised a capacity.
	AdaptorAnnotation = "kata.peerpods.io/caa-owner"

	// defaultPerNode is as many pods as a kubelet runs by default.
	defaultPerNode = 110
)

// Carries reports whether a node is one of the pool's workers.
func Carries(pool *v1alpha1.VMPool, node *corev1.Node) bool {
	return labels.SelectorFromValidatedSet(pool.Spec.NodeSelector).Matches(labels.Set(node.Labels))
}

// PerNode returns the slots that a pool gives each worker.
func PerNode(pool *v1alpha1.VMPool) int64 {
	return int64(ptr.Deref(pool.Spec.Limits.PerNode, defaultPerNode))
}

func slots(list corev1.ResourceList) (text string, present bool) {
	quantity, present := list[v1alpha1.VMResource]
	return strconv.FormatInt(quantity.Value(), 10), present
}

// Patch returns what node needs under pools, or nil.
func Patch(node *corev1.Node, pools []v1alpha1.VMPool) client.Patch {
	var sum int64
	carried, external := false, false
	for _, pool := range v1alpha1.PoolsByClass(pools) {
		// A pool that is being deleted releases no more pods, and its running ones do not need this.
		if Carries(pool, node) && pool.DeletionTimestamp == nil {
			carried, external, sum = true, external || pool.Spec.Provider.External != nil, sum+PerNode(pool)
		}
	}
	written, marked := node.Annotations[OwnAnnotation]
	has, present := slots(node.Status.Capacity)
	allocatable, _ := slots(node.Status.Allocatable)
	_, adaptor := node.Annotations[AdaptorAnnotation]
	// A kubelet that registers again zeroes the figure.
	foreign := has != "0" && has != written
	want := strconv.FormatInt(sum, 10)
	switch yields := !carried && foreign || external && adaptor && foreign; {
	case (yields || !carried) && !marked:
		return nil
	case yields:
		return patch(node, nil, false)
	case !carried:
		return patch(node, nil, true)
	case !present || has != want || allocatable != want || written != want:
		return patch(node, &want, true)
	default:
		return nil
	}
}

// patch writes allocatable too, so that the scheduler need not wait for the kubelet to copy it.
func patch(node *corev1.Node, value *string, withStatus bool) client.Patch {
	body := map[string]any{
		"metadata": map[string]any{"resourceVersion": node.ResourceVersion, "annotations": map[string]*string{OwnAnnotation: value}},
	}
	if resource := (map[corev1.ResourceName]*string{v1alpha1.VMResource: value}); withStatus {
		body["status"] = map[string]any{"capacity": resource, "allocatable": resource}
	}
	data, _ := json.Marshal(body) // maps of strings always encode
	return client.RawPatch(types.MergePatchType, data)
}

// Reconciler advertises, repairs and withdraws one node's capacity.
type Reconciler struct{ Client client.Client }

// Reconcile implements reconcile.Reconciler.
func (r Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	node, pools := &corev1.Node{}, &v1alpha1.VMPoolList{}
	if err := cmp.Or(r.Client.Get(ctx, req.NamespacedName, node), r.Client.List(ctx, pools)); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	change := Patch(node, pools.Items)
	if change == nil {
		return reconcile.Result{}, nil
	}
	err := r.Client.Status().Patch(ctx, node, change)
	if apierrors.IsConflict(err) {
		err = nil // the watch brings the newer node
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}
