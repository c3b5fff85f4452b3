package shard

import (
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// activeWindow is how long after a renewal a replica still gets new tenants. One that misses it keeps those that it has.
const activeWindow = 3 * renewInterval

// peers follows the other replicas' Leases. Each term starts with a new one, so after
// an outage of the API server every replica has a whole leaseDuration to renew its Lease.
type peers struct {
	Member
	self string
	seen map[string]observation
}

// observation is a Lease's resource version, or "" if it is missing, and when this replica first saw that.
type observation struct {
	version string
	since   time.Time
}

func newPeers(m Member, self string) *peers { return &peers{Member: m, self: self} }

func holder(lease *coordinationv1.Lease) string { return ptr.Deref(lease.Spec.HolderIdentity, "") }

// observe returns the other replicas that can take tenants, and those that have stopped for good. It releases expired
// Leases, and deletes released ones that no tenant names. owners must have been read before the call.
func (p *peers) observe(ctx context.Context, owners map[string]string) (active []string, stopped map[string]bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var leases coordinationv1.LeaseList
	if err := p.Client.List(ctx, &leases, client.InNamespace(p.Namespace), client.HasLabels{LeaseLabel}); err != nil {
		return nil, nil, fmt.Errorf("listing the replicas' Leases: %w", err)
	}
	ownsTenants := map[string]bool{}
	for _, owner := range owners {
		ownsTenants[owner] = true
	}
	p.record(leases.Items, ownsTenants)

	stopped = map[string]bool{}
	for name, o := range p.seen {
		// The holder of a deleted Lease may be running. It cannot renew, so it stops within renewDeadline.
		stopped[name] = o.version == "" && p.Clock.Since(o.since) >= leaseDuration
	}
	for _, lease := range leases.Items {
		if lease.Name == p.self {
			continue
		}
		switch {
		case holder(&lease) == "" || p.hasEnded(&lease) && p.release(ctx, &lease):
			stopped[lease.Name] = true
			if !ownsTenants[lease.Name] {
				p.delete(ctx, &lease)
			}
		case p.Clock.Since(p.seen[lease.Name].since) < activeWindow:
			active = append(active, lease.Name)
		}
	}
	return active, stopped, nil
}

// record notes the version of each Lease that exists or that owns a tenant, and forgets the others.
func (p *peers) record(leases []coordinationv1.Lease, ownsTenants map[string]bool) {
	now, current := p.Clock.Now(), map[string]observation{}
	for name := range ownsTenants {
		current[name] = observation{since: now}
	}
	for _, lease := range leases {
		current[lease.Name] = observation{version: lease.ResourceVersion, since: now}
	}
	for name, o := range current {
		if earlier, found := p.seen[name]; found && earlier.version == o.version {
			current[name] = earlier
		}
	}
	p.seen = current
}

// hasEnded reports whether a Lease has expired, or was held by an earlier container of this replica's pod.
func (p *peers) hasEnded(lease *coordinationv1.Lease) bool {
	if p.PodUID != "" && lease.Annotations[podAnnotation] == p.PodUID {
		return true
	}
	duration := max(leaseDuration, time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second)
	return p.Clock.Since(p.seen[lease.Name].since) >= duration
}

// release fails if the holder has renewed the Lease since it was read. If it succeeds, the holder's next renewal fails.
func (p *peers) release(ctx context.Context, lease *coordinationv1.Lease) bool {
	lease.Spec.HolderIdentity = nil
	err := p.Client.Update(ctx, lease)
	if err == nil {
		p.Log.Info("another replica has died, so its tenants will move", "lease", lease.Name)
	} else if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		p.Log.Error("could not release a dead replica's Lease", "lease", lease.Name, "error", err)
	}
	return err == nil
}

func (p *peers) delete(ctx context.Context, lease *coordinationv1.Lease) {
	if err := p.Client.Delete(ctx, lease); client.IgnoreNotFound(err) != nil {
		p.Log.Error("could not delete a stopped replica's Lease", "lease", lease.Name, "error", err)
	}
}
