package shard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/shard"
)

// simulation runs real Members against Leases and Tenants in memory, on synctest's clock, so minutes of
// faults take milliseconds. It fails the test whenever two replicas sync one tenant.
type simulation struct {
	*testing.T
	replicas []*replica

	mu      sync.Mutex
	leases  map[string]*coordinationv1.Lease
	writes  int
	owners  owners
	moves   int
	syncing map[string]*replica
}

func simulate(t *testing.T, tenants int, scenario func(*simulation)) {
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{T: t, leases: map[string]*coordinationv1.Lease{}, owners: owners{}, syncing: map[string]*replica{}}
		for i := range tenants {
			s.owners[fmt.Sprint("tenant-", i)] = ""
		}
		defer func() {
			for _, r := range s.replicas {
				r.stop()
			}
		}()
		scenario(s)
	})
}

// replica is also its own connection to the API server.
type replica struct {
	client.Client
	sim  *simulation
	name string
	stop func()
	// While cutOff, no request arrives. While deaf, writes to Leases arrive but report an error.
	cutOff, deaf, killed atomic.Bool
	shard                atomic.Pointer[shard.Shard]
}

type skewedClock struct {
	clock.RealClock
	skew time.Duration
}

func (c skewedClock) Now() time.Time                  { return time.Now().Add(c.skew) }
func (c skewedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

// start adds a replica whose clock is hours away from every other's.
func (s *simulation) start(podUID string) *replica {
	n := len(s.replicas)
	r := &replica{sim: s, name: fmt.Sprint("replica-", n)}
	member := shard.Member{
		Client: r, Replica: r.name, PodUID: podUID, Log: slog.New(slog.DiscardHandler),
		Clock: skewedClock{skew: time.Duration(n*(1-n%2*2)) * time.Hour},
	}
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() { member.Run(ctx, r.term) })
	r.stop = func() { cancel(); running.Wait() }
	s.replicas = append(s.replicas, r)
	return r
}

func (r *replica) kill() {
	r.killed.Store(true)
	r.cutOff.Store(true)
	r.stop()
}

// term does what the Tenant controller does. Its sessions take three seconds to stop.
func (r *replica) term(ctx context.Context, own *shard.Shard) error {
	r.shard.Store(own)
	for ctx.Err() == nil {
		r.sim.mu.Lock()
		current := maps.Clone(r.sim.owners)
		r.sim.mu.Unlock()
		if _, err := own.Rebalance(ctx, current); err == nil {
			r.reconcile(own)
		}
		select {
		case <-ctx.Done():
		case <-time.After(shard.RebalanceInterval):
		}
	}
	if !r.killed.Load() {
		time.Sleep(3 * time.Second)
	}
	r.sim.mu.Lock()
	defer r.sim.mu.Unlock()
	maps.DeleteFunc(r.sim.syncing, func(_ string, by *replica) bool { return by == r })
	return nil
}

func (r *replica) reconcile(own *shard.Shard) {
	s := r.sim
	s.mu.Lock()
	defer s.mu.Unlock()
	for tenant, owner := range s.owners {
		switch {
		case own.ShouldOwn(tenant, owner):
			if other := s.syncing[tenant]; other != nil && other != r {
				s.Errorf("%s and %s both sync %s", r.name, other.name, tenant)
			}
			if owner != own.Name() {
				s.moves++
			}
			s.owners[tenant], s.syncing[tenant] = own.Name(), r
		case owner == own.Name():
			s.owners[tenant] = ""
			delete(s.syncing, tenant)
		}
	}
}

// after lets time pass, and returns how many tenants each replica then syncs, in ascending order and without zeros.
func (s *simulation) after(d time.Duration) []int {
	time.Sleep(d)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := map[*replica]int{}
	for _, r := range s.syncing {
		counts[r]++
	}
	return slices.Sorted(maps.Values(counts))
}

func (s *simulation) expectAfter(d time.Duration, want ...int) {
	s.Helper()
	if got := s.after(d); !slices.Equal(got, want) {
		s.Fatalf("the replicas sync %v tenants, want %v", got, want)
	}
}

func (s *simulation) deleteLeaseOf(r *replica) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := r.shard.Load(); own != nil {
		delete(s.leases, own.Name())
	}
}

var (
	errUnreachable = errors.New("the API server did not answer")
	leaseResource  = coordinationv1.Resource("leases")
)

// request runs one request on the stored Lease of the object's name, which is nil if there is none.
func (r *replica) request(object client.Object, mustExist bool, do func(lease, stored *coordinationv1.Lease) error) error {
	r.sim.mu.Lock()
	defer r.sim.mu.Unlock()
	stored := r.sim.leases[object.GetName()]
	switch {
	case r.cutOff.Load():
		return errUnreachable
	case mustExist && stored == nil:
		return apierrors.NewNotFound(leaseResource, object.GetName())
	}
	return do(object.(*coordinationv1.Lease), stored)
}

func (r *replica) store(lease *coordinationv1.Lease) error {
	r.sim.writes++
	lease.ResourceVersion = fmt.Sprint(r.sim.writes)
	r.sim.leases[lease.Name] = lease.DeepCopy()
	if r.deaf.Load() {
		return errUnreachable
	}
	return nil
}

func (r *replica) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	object.SetName(key.Name)
	return r.request(object, true, func(lease, stored *coordinationv1.Lease) error { stored.DeepCopyInto(lease); return nil })
}

func (r *replica) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	return r.request(&coordinationv1.Lease{}, false, func(_, _ *coordinationv1.Lease) error {
		leases := list.(*coordinationv1.LeaseList)
		for _, lease := range r.sim.leases {
			leases.Items = append(leases.Items, *lease.DeepCopy())
		}
		return nil
	})
}

func (r *replica) Create(_ context.Context, object client.Object, _ ...client.CreateOption) error {
	return r.request(object, false, func(lease, stored *coordinationv1.Lease) error {
		if stored != nil {
			return apierrors.NewAlreadyExists(leaseResource, lease.Name)
		}
		lease.UID = types.UID(fmt.Sprint(r.sim.writes))
		return r.store(lease)
	})
}

func (r *replica) Update(_ context.Context, object client.Object, _ ...client.UpdateOption) error {
	return r.request(object, true, func(lease, stored *coordinationv1.Lease) error {
		if lease.ResourceVersion != stored.ResourceVersion {
			return apierrors.NewConflict(leaseResource, lease.Name, errors.New("it has changed"))
		}
		return r.store(lease)
	})
}

// Patch knows only the patch that releases a Lease.
func (r *replica) Patch(_ context.Context, object client.Object, _ client.Patch, _ ...client.PatchOption) error {
	return r.request(object, true, func(_, stored *coordinationv1.Lease) error {
		stored.Spec.HolderIdentity = nil
		return r.store(stored)
	})
}

func (r *replica) Delete(_ context.Context, object client.Object, _ ...client.DeleteOption) error {
	return r.request(object, true, func(lease, _ *coordinationv1.Lease) error { delete(r.sim.leases, lease.Name); return nil })
}
