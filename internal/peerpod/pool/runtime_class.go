package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// DefaultHandler is the name under which Kata installs its remote shim.
const DefaultHandler = "kata-remote"

// runtimeClassFor puts the VM slot in the class's overhead, which the scheduler, the kubelet and
// quotas all count without a webhook. The CPU and memory in it are for Kata's shim.
func runtimeClassFor(pool *v1alpha1.VMPool) *nodev1.RuntimeClass {
	return &nodev1.RuntimeClass{
		ObjectMeta: metav1.ObjectMeta{Name: pool.Spec.RuntimeClassName, Labels: map[string]string{v1alpha1.VMPoolLabel: pool.Name}},
		Handler:    cmp.Or(pool.Spec.Handler, DefaultHandler),
		Scheduling: &nodev1.Scheduling{NodeSelector: pool.Spec.NodeSelector},
		Overhead: &nodev1.Overhead{PodFixed: corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse("250m"),
			corev1.ResourceMemory: resource.MustParse("120Mi"),
			v1alpha1.VMResource:   resource.MustParse("1"),
		}},
	}
}

// ensureRuntimeClass creates or updates the pool's class. It never changes a class that Narthex did not create.
func (r *Reconciler) ensureRuntimeClass(ctx context.Context, pool *v1alpha1.VMPool, mayCreate bool) error {
	var pools v1alpha1.VMPoolList
	if err := r.Cached.List(ctx, &pools); err != nil {
		return err
	}
	if owner := v1alpha1.PoolsByClass(pools.Items)[pool.Spec.RuntimeClassName]; owner != nil && owner.Name != pool.Name {
		return fmt.Errorf("the pool %s already serves this runtime class", owner.Name)
	}
	stored := &nodev1.RuntimeClass{}
	err := r.Cached.Get(ctx, client.ObjectKey{Name: pool.Spec.RuntimeClassName}, stored)
	if apierrors.IsNotFound(err) && mayCreate {
		return client.IgnoreAlreadyExists(r.Live.Create(ctx, runtimeClassFor(pool)))
	}
	if err != nil {
		return err
	}
	updated, err := updateRuntimeClass(stored, pool)
	if updated == nil {
		return err
	}
	return r.Live.Patch(ctx, updated, patchFrom(stored))
}

// updateRuntimeClass returns a changed copy of class, or nil if it needs no change or cannot be used by the pool.
func updateRuntimeClass(class *nodev1.RuntimeClass, pool *v1alpha1.VMPool) (*nodev1.RuntimeClass, error) {
	slots := ptr.Deref(class.Overhead, nodev1.Overhead{}).PodFixed[v1alpha1.VMResource]
	switch {
	case slots.Value() > 1:
		return nil, errors.New("the RuntimeClass's overhead charges more than one slot")
	case class.Labels[v1alpha1.VMPoolLabel] != pool.Name:
		return nil, nil
	case class.Handler != runtimeClassFor(pool).Handler:
		return nil, errors.New("a RuntimeClass's handler cannot change; delete the class to have it created again")
	case class.Scheduling != nil && maps.Equal(class.Scheduling.NodeSelector, pool.Spec.NodeSelector):
		return nil, nil
	}
	class = class.DeepCopy()
	class.Scheduling = cmp.Or(class.Scheduling, &nodev1.Scheduling{})
	class.Scheduling.NodeSelector = pool.Spec.NodeSelector
	return class, nil
}

func (r *Reconciler) deleteRuntimeClass(ctx context.Context, pool *v1alpha1.VMPool) error {
	class := &nodev1.RuntimeClass{}
	if err := r.Live.Get(ctx, client.ObjectKey{Name: pool.Spec.RuntimeClassName}, class); err != nil {
		return client.IgnoreNotFound(err)
	}
	if class.Labels[v1alpha1.VMPoolLabel] != pool.Name {
		return nil
	}
	return client.IgnoreNotFound(r.Live.Delete(ctx, class, client.Preconditions{UID: &class.UID}))
}
