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
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const grantedAnnotation = "narthex.dev/granted"

var errFenced = errors.New("another replica has taken over the VM slots")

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

// TakeFence must return before the pods are listed. c must not read from a cache.
func TakeFence(ctx context.Context, c client.Client, key client.ObjectKey) (*Fence, error) {
	f := &Fence{
		client: c,
		holder: string(uuid.NewUUID()),
		lease:  &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}},
	}
	err := c.Get(ctx, key, f.lease)
	f.lease.Spec.HolderIdentity = &f.holder
	if apierrors.IsNotFound(err) {
		err = c.Create(ctx, f.lease)
	} else if err == nil {
		err = c.Update(ctx, f.lease)
	}
	if err != nil {
		return nil, fmt.Errorf("taking the Lease %s: %w", key, err)
	}
	for uid := range strings.FieldsSeq(f.lease.Annotations[grantedAnnotation]) {
		f.inherited = append(f.inherited, types.UID(uid))
	}
	return f, nil
}

// write records every grant whose gate has not been seen to lift.
func (f *Fence) write(ctx context.Context, uids []string) error {
	metav1.SetMetaDataAnnotation(&f.lease.ObjectMeta, grantedAnnotation, strings.Join(uids, " "))
	err := f.client.Update(ctx, f.lease)
	if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return err
	}
	// An earlier write of our own may have succeeded without our hearing of it.
	current := &coordinationv1.Lease{}
	if err := f.client.Get(ctx, client.ObjectKeyFromObject(f.lease), current); client.IgnoreNotFound(err) != nil {
		return err
	}
	if ptr.Deref(current.Spec.HolderIdentity, "") != f.holder {
		return errFenced
	}
	f.lease = current
	return err
}
