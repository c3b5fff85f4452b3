package queue

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
)

const (
	defaultSchedulingDeadlineSeconds = 600
	// deadlineInterval is how often room is made for one waiting pod of each pool.
	deadlineInterval = 250 * time.Millisecond
)

// enforceDeadlines deletes released pods that found no node, if another waits for their slots.
// A gate cannot be put back, so that is the only way to hand a slot on.
func (g *Gatekeeper) enforceDeadlines(ctx context.Context) {
	for _, pod := range g.podsToDelete(time.Now()) {
		// The version makes sure that it has not been bound in the meantime.
		err := g.Client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion})
		switch {
		case err == nil:
			g.Events.Eventf(pod, nil, corev1.EventTypeWarning, "SchedulingDeadline", "Delete",
				"Deleted, because another pod waits for the VM slot that it has held since %s without finding a node.",
				pod.Annotations[v1alpha1.ReleasedAnnotation])
		case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && ctx.Err() == nil:
			g.Log.Error("could not delete a pod that holds a slot and has no node", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
			g.Books.change(func() { g.Books.undeletable[pod.UID] = time.Now().Add(sitOut) })
		}
	}
}

// podsToDelete also warns each pod that has passed its deadline.
func (g *Gatekeeper) podsToDelete(now time.Time) (pods []*corev1.Pod) {
	b := g.Books
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.undeletable, func(_ types.UID, until time.Time) bool { return now.After(until) })
	for _, l := range b.ledgers {
		overdue := slices.DeleteFunc(l.overdue(now), func(c *claim) bool {
			_, failed := b.undeletable[c.uid]
			return failed || b.pods[c.uid].DeletionTimestamp != nil
		})
		for _, c := range overdue {
			if !c.warned {
				c.warned = true
				g.Events.Eventf(c.object(), nil, corev1.EventTypeWarning, "SlotHeldWithoutNode", "Queue",
					"The pod has found no node within its pool's deadline. It will be deleted if another pod waits for its VM slot.")
			}
		}
		for _, c := range l.victims(overdue) {
			pods = append(pods, b.pods[c.uid].DeepCopy())
		}
	}
	return pods
}

// overdue returns the pods that have held a slot past the deadline without a node, the earliest first.
func (l *ledger) overdue(now time.Time) (claims []*claim) {
	if !l.open() || l.pool.Spec.Mode == v1alpha1.VMPoolObserve {
		return nil
	}
	deadline := time.Duration(cmp.Or(l.pool.Spec.SchedulingDeadlineSeconds, defaultSchedulingDeadlineSeconds)) * time.Second
	for _, c := range l.holders {
		if c.stage == released && !c.releasedAt.IsZero() && now.Sub(c.releasedAt) > deadline {
			claims = append(claims, c)
		}
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Or(a.releasedAt.Compare(b.releasedAt), cmp.Compare(a.uid, b.uid)) })
	return claims
}

// victims returns those of overdue whose slots would let one waiting pod go, or nil if none would.
// The choice is stable, so that nothing more is deleted while a deletion has not been seen yet.
func (l *ledger) victims(overdue []*claim) []*claim {
	if len(overdue) == 0 {
		return nil
	}
	for _, namespace := range slices.Sorted(maps.Keys(l.lines)) {
		if victims := l.victimsFor(l.lines[namespace].claims[0], overdue); len(victims) > 0 {
			return victims
		}
	}
	return nil
}

func (l *ledger) victimsFor(waiter *claim, overdue []*claim) (victims []*claim) {
	tally := limit.Tally{}
	for _, scope := range waiter.scopes() {
		tally[scope] = l.tally[scope]
	}
	for {
		breach := tally.Breach(l.pool, waiter.scopes(), waiter.size)
		if breach == nil {
			return victims
		}
		i := slices.IndexFunc(overdue, func(c *claim) bool {
			return slices.Contains(c.scopes(), breach.Scope) && !slices.Contains(victims, c)
		})
		if i < 0 {
			return nil
		}
		victims = append(victims, overdue[i])
		tally.Add(overdue[i].scopes(), -1, overdue[i].counted)
	}
}
