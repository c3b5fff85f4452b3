package queue

import (
	"cmp"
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
	// ErrFenced means that this replica may grant no more slots.
	ErrFenced = errors.New("another replica has taken over the VM slots")
	// errFenceLost means that the slots must be counted anew, since others may have been granted meanwhile.
	errFenceLost = errors.New("the Lease of the VM slots has been deleted, or restored from a snapshot")
)

// Fence makes the limit hold across a change of leader, which an election alone
// does not: a deposed leader may run on for a while. Every grant is written here
// before its gate is lifted. A new leader takes the fence before it counts, so it
// learns of each grant that is under way, and the old one can make no more.
type Fence struct {
	client client.Client
	lease  *coordinationv1.Lease
	holder string
	// inherited are the pods whose gates an earlier leader may yet lift.
	inherited []types.UID
}

// TakeFence must return before the pods are listed. c must not read from a cache. If this
// process has held the fence before, previous has its grants, which a deleted Lease has lost.
func TakeFence(ctx context.Context, c client.Client, key client.ObjectKey, previous *Fence) (*Fence, error) {
	f := &Fence{
		client: c,
		holder: string(uuid.NewUUID()),
		lease:  &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}},
	}
	err := c.Get(ctx, key, f.lease)
	f.lease.Spec.HolderIdentity = &f.holder
	if previous != nil {
		f.setGranted(sets.List(sets.New(f.granted()...).Insert(previous.granted()...)))
	}
	if apierrors.IsNotFound(err) {
		err = c.Create(ctx, f.lease)
	} else if err == nil {
		err = c.Update(ctx, f.lease)
	}
	if err != nil {
		return nil, fmt.Errorf("taking the Lease %s: %w", key, err)
	}
	for _, uid := range f.granted() {
		f.inherited = append(f.inherited, types.UID(uid))
	}
	return f, nil
}

func (f *Fence) granted() []string { return strings.Fields(f.lease.Annotations[grantedAnnotation]) }

func (f *Fence) setGranted(uids []string) {
	metav1.SetMetaDataAnnotation(&f.lease.ObjectMeta, grantedAnnotation, strings.Join(uids, " "))
}

// write records every grant whose gate has not been seen to lift.
func (f *Fence) write(ctx context.Context, uids []string) error {
	f.setGranted(uids)
	err := f.client.Update(ctx, f.lease)
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return err
	}
	// An earlier write of our own may have succeeded without our hearing of it.
	return cmp.Or(f.refresh(ctx), err)
}

// refresh reads the Lease again, and fails unless it is the one that this replica holds.
func (f *Fence) refresh(ctx context.Context) error {
	current := &coordinationv1.Lease{}
	err := f.client.Get(ctx, client.ObjectKeyFromObject(f.lease), current)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	order, _ := resourceversion.CompareResourceVersion(current.ResourceVersion, f.lease.ResourceVersion)
	switch {
	case apierrors.IsNotFound(err) || order < 0:
		return errFenceLost
	case ptr.Deref(current.Spec.HolderIdentity, "") != f.holder:
		return ErrFenced
	}
	f.lease = current
	return nil
}

// isFinal reports whether err ends this replica's hold on the fence.
func isFinal(err error) bool { return errors.Is(err, ErrFenced) || errors.Is(err, errFenceLost) }
