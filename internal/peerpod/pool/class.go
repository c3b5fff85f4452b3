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

// classFor charges the slot in the overhead, which the scheduler, the kubelet and
// quotas all count with no webhook. The CPU and memory are for the shim.
func classFor(pool *v1alpha1.VMPool) *nodev1.RuntimeClass {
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

// provideClass leaves alone a class that somebody else made.
func (c *Controller) provideClass(ctx context.Context, pool *v1alpha1.VMPool, mayCreate bool) error {
	var pools v1alpha1.VMPoolList
	if err := c.Cached.List(ctx, &pools); err != nil {
		return err
	}
	if owner := v1alpha1.PoolsByClass(pools.Items)[pool.Spec.RuntimeClassName]; owner != nil && owner.Name != pool.Name {
		return fmt.Errorf("the pool %s already serves this runtime class", owner.Name)
	}
	class, wanted := &nodev1.RuntimeClass{}, classFor(pool)
	err := c.Cached.Get(ctx, client.ObjectKeyFromObject(wanted), class)
	slots := ptr.Deref(class.Overhead, nodev1.Overhead{}).PodFixed[v1alpha1.VMResource]
	switch {
	case apierrors.IsNotFound(err) && mayCreate:
		return client.IgnoreAlreadyExists(c.Live.Create(ctx, wanted))
	case err != nil:
		return err
	case slots.Value() > 1:
		return errors.New("the RuntimeClass's overhead charges more than one slot")
	case class.Labels[v1alpha1.VMPoolLabel] != pool.Name:
		return nil
	case class.Handler != wanted.Handler:
		return errors.New("a RuntimeClass's handler cannot change; delete the class to have it made anew")
	case class.Scheduling != nil && maps.Equal(class.Scheduling.NodeSelector, pool.Spec.NodeSelector):
		return nil
	}
	stored := class.DeepCopy()
	class.Scheduling = cmp.Or(class.Scheduling, &nodev1.Scheduling{})
	class.Scheduling.NodeSelector = pool.Spec.NodeSelector
	return c.Live.Patch(ctx, class, changesSince(stored))
}

func (c *Controller) removeClass(ctx context.Context, pool *v1alpha1.VMPool) error {
	class := &nodev1.RuntimeClass{}
	err := c.Live.Get(ctx, client.ObjectKey{Name: pool.Spec.RuntimeClassName}, class)
	if err == nil && class.Labels[v1alpha1.VMPoolLabel] == pool.Name {
		err = c.Live.Delete(ctx, class, client.Preconditions{UID: &class.UID})
	}
	return client.IgnoreNotFound(err)
}
