// Package shard spreads tenants over the replicas of the tenants role, so that no two ever sync the same one.
//
// Each replica renews one Lease, whose name is never used again. A Tenant's status names the Lease of its owner, and is
// written only when the tenant moves. A replica may take a tenant that has no owner, or whose owner's Lease has been
// released. A replica releases its own Lease once it has stopped, and another's once that has expired. Expiry is measured
// on the observer's clock, from when it last saw the Lease change, so the replicas' clocks need not agree.
package shard

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

// Shard is one replica's share of the tenants, for as long as it keeps renewing its Lease.
type Shard struct {
	name  string
	clock clock.PassiveClock
	peers *peers
	// validUntil is when the replica must have stopped, unless it renews its Lease first.
	validUntil atomic.Pointer[time.Time]
	plan       atomic.Pointer[plan]
}

// plan is what one call to Rebalance decided.
type plan struct {
	// take has the tenants that this replica should claim, and give those that it should hand over.
	take, give map[string]bool
	// stopped has the replicas that are known to sync nothing any more.
	stopped map[string]bool
}

// Name returns the name of this replica's Lease, by which a Tenant records it as the owner.
func (s *Shard) Name() string { return s.name }

// ShouldOwn reports whether this replica should claim or keep a tenant that has the given owner, which may be "".
// A claim must be written on condition that the owner is still the same.
func (s *Shard) ShouldOwn(tenant, owner string) bool {
	p := s.plan.Load()
	if owner == s.name {
		return !p.give[tenant]
	}
	return p.take[tenant] && (owner == "" || p.stopped[owner])
}

// Rebalance reads the replicas' Leases, and returns the tenants that this replica should now claim or hand over.
// owners has the current owner of every tenant. Call it every RebalanceInterval, from one goroutine.
func (s *Shard) Rebalance(ctx context.Context, owners map[string]string) (moving []string, err error) {
	active, stopped, err := s.peers.observe(ctx, owners)
	if err != nil {
		return nil, err
	}
	next := &plan{take: map[string]bool{}, give: map[string]bool{}, stopped: stopped}
	for tenant, replica := range Assign(owners, append(active, s.name)) {
		switch owned, assigned := owners[tenant] == s.name, replica == s.name; {
		case assigned && !owned:
			next.take[tenant] = true
		case owned && !assigned:
			next.give[tenant] = true
		default:
			continue
		}
		moving = append(moving, tenant)
	}
	s.plan.Store(next)
	return moving, nil
}

var errFenced = errors.New("this replica's Lease has run out")

// Fence wraps a transport so that it sends nothing while the Lease is overdue. Cancelling contexts is not enough:
// a process that was paused could send requests before its timers fire.
func (s *Shard) Fence(next http.RoundTripper) http.RoundTripper { return fence{s, next} }

type fence struct {
	shard *Shard
	next  http.RoundTripper
}

func (f fence) RoundTrip(request *http.Request) (*http.Response, error) {
	if f.shard.clock.Now().Before(*f.shard.validUntil.Load()) {
		return f.next.RoundTrip(request)
	}
	if request.Body != nil {
		request.Body.Close()
	}
	return nil, errFenced
}

// WrappedRoundTripper lets client-go reach the transport underneath.
func (f fence) WrappedRoundTripper() http.RoundTripper { return f.next }
