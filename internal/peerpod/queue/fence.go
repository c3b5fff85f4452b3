package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const grantedAnnotation = "narthex.dev/granted"

var (
	// ErrFenced means that another replica holds the fence, so this one may grant no more slots.
	ErrFenced = errors.New("another replica has taken over the VM slots")
	// ErrFenceReset means that the slots must be counted again, because another replica may have granted some.
	ErrFenceReset = errors.New("the Lease of the VM slots has been deleted, or restored from a snapshot")
)

// Fence is a Lease that keeps the limit across a change of leader. Leader election alone does not, because
// a deposed leader may keep running for a while. The leader writes each grant to the fence before it removes
// the pod's gate. A new leader takes the fence before it counts, so it learns of every grant that is in
// flight, and the old leader's next write fails.
type Fence struct {
	client client.Client
	lease  *coordinationv1.Lease
	holder string
	// inherited are the pods whose gates an earlier leader may still remove.
	inherited []types.UID
}

// TakeFence must return before the pods are listed. c must not read from a cache. previous is the fence
// of this process's last term, or nil. Its grants are kept, because a deleted Lease has lost them.
func TakeFence(ctx context.Context, c client.Client, key client.ObjectKey, previous *Fence) (*Fence, error) {
	f := &Fence{
		client: c,
		holder: string(uuid.NewUUID()),
		lease:  &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}},
	}
	if err := c.Get(ctx, key, f.lease); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the Lease %s: %w", key, err)
	}
	f.lease.Spec.HolderIdentity = &f.holder
	if previous != nil {
		f.setGranted(sets.List(sets.New(f.granted()...).Insert(previous.granted()...)))
	}
	if err := f.createOrUpdate(ctx); err != nil {
		return nil, fmt.Errorf("taking the Lease %s: %w", key, err)
	}
	for _, uid := range f.granted() {
		f.inherited = append(f.inherited, types.UID(uid))
	}
	return f, nil
}

func (f *Fence) createOrUpdate(ctx context.Context) error {
	if f.lease.ResourceVersion == "" {
		return f.client.Create(ctx, f.lease)
	}
	return f.client.Update(ctx, f.lease)
}

func (f *Fence) granted() []string { return strings.Fields(f.lease.Annotations[grantedAnnotation]) }

func (f *Fence) setGranted(uids []string) {
	metav1.SetMetaDataAnnotation(&f.lease.ObjectMeta, grantedAnnotation, strings.Join(uids, " "))
}

// write replaces the recorded grants with the UIDs of the pods whose gates are being removed.
func (f *Fence) write(ctx context.Context, uids []string) error {
	f.setGranted(uids)
	err := f.client.Update(ctx, f.lease)
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return err
	}
	// The conflict may be with an earlier write by this replica whose response was lost.
	if err := f.refresh(ctx); err != nil {
		return err
	}
	return err
}

// refresh reads the Lease again, and fails unless this replica still holds it.
func (f *Fence) refresh(ctx context.Context) error {
	current := &coordinationv1.Lease{}
	err := f.client.Get(ctx, client.ObjectKeyFromObject(f.lease), current)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	order, _ := resourceversion.CompareResourceVersion(current.ResourceVersion, f.lease.ResourceVersion)
	switch {
	case apierrors.IsNotFound(err) || order < 0:
		return ErrFenceReset
	case ptr.Deref(current.Spec.HolderIdentity, "") != f.holder:
		return ErrFenced
	}
	f.lease = current
	return nil
}

// isFenceLost reports whether err means that this replica no longer holds the fence.
func isFenceLost(err error) bool { return errors.Is(err, ErrFenced) || errors.Is(err, ErrFenceReset) }
