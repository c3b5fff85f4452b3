package queue

import (
	"context"
	"errors"
	"slices"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/test/harness"
)

// leaseStore is an API server with at most one Lease, whose resource version a test can lower.
type leaseStore struct {
	client.Client
	lease *coordinationv1.Lease
}

func (s *leaseStore) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if s.lease == nil {
		return apierrors.NewNotFound(coordinationv1.Resource("leases"), key.Name)
	}
	s.lease.DeepCopyInto(into.(*coordinationv1.Lease))
	return nil
}

func (s *leaseStore) Create(_ context.Context, lease client.Object, _ ...client.CreateOption) error {
	lease.SetResourceVersion("100")
	s.lease = lease.(*coordinationv1.Lease).DeepCopy()
	return nil
}

func TestRefreshDetectsALostFence(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*leaseStore)
		want   error
	}{
		"a later write":  {func(s *leaseStore) { s.lease.ResourceVersion = "1000" }, nil},
		"another holder": {func(s *leaseStore) { s.lease.Spec.HolderIdentity = new("other") }, ErrFenced},
		"a deletion":     {func(s *leaseStore) { s.lease = nil }, ErrFenceReset},
		"a restore":      {func(s *leaseStore) { s.lease.ResourceVersion = "99" }, ErrFenceReset},
	} {
		store := &leaseStore{}
		fence, err := TakeFence(t.Context(), store, client.ObjectKey{}, nil)
		harness.Must(t, err)
		test.change(store)
		if err := fence.refresh(t.Context()); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestGrantsSurviveADeletedLease(t *testing.T) {
	first, err := TakeFence(t.Context(), &leaseStore{}, client.ObjectKey{}, nil)
	harness.Must(t, err)
	first.setGranted([]string{"a", "b"})
	store := &leaseStore{}
	second, err := TakeFence(t.Context(), store, client.ObjectKey{}, first)
	harness.Must(t, err)
	if stored := store.lease.Annotations[grantedAnnotation]; stored != "a b" || !slices.Equal(second.inherited, []types.UID{"a", "b"}) {
		t.Errorf("the Lease has %q, and the new term inherits %v", stored, second.inherited)
	}
}
