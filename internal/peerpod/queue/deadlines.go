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
	// deadlineInterval is how often overdue pods are deleted to make room for one waiting pod of each pool.
	deadlineInterval = 250 * time.Millisecond
)

// enforceDeadlines deletes released pods that have found no node, if another pod waits for their slots.
// A scheduling gate cannot be put back, so deleting the pod is the only way to free its slot.
func (u *Ungater) enforceDeadlines(ctx context.Context) {
	for _, pod := range u.podsToDelete(u.Clock.Now()) {
		// The resource version ensures that the pod has not been bound in the meantime.
		err := u.Client.Delete(ctx, pod, client.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion})
		switch {
		case err == nil:
			u.Events.Eventf(pod, nil, corev1.EventTypeWarning, "SchedulingDeadline", "Delete",
				"Deleted, because another pod waits for the VM slot that it has held since %s without finding a node.",
				pod.Annotations[v1alpha1.ReleasedAnnotation])
		case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && ctx.Err() == nil:
			u.Log.Error("could not delete a pod that holds a slot and has no node", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
			u.Quota.update(func() { u.Quota.deleteBackoff[pod.UID] = u.Clock.Now().Add(podBackoff) })
		}
	}
}

// podsToDelete also emits one warning for each pod that has passed its deadline.
func (u *Ungater) podsToDelete(now time.Time) (pods []*corev1.Pod) {
	q := u.Quota
	q.mu.Lock()
	defer q.mu.Unlock()
	maps.DeleteFunc(q.deleteBackoff, func(_ types.UID, until time.Time) bool { return now.After(until) })
	for _, usage := range q.usage {
		overdue := slices.DeleteFunc(usage.overdue(now), func(c *claim) bool {
			_, backingOff := q.deleteBackoff[c.uid]
			return backingOff || q.pods[c.uid].DeletionTimestamp != nil
		})
		for _, c := range overdue {
			if !c.warnedOverdue {
				c.warnedOverdue = true
				u.Events.Eventf(c.object(), nil, corev1.EventTypeWarning, "SlotHeldWithoutNode", "Queue",
					"The pod has found no node within its pool's deadline. It will be deleted if another pod waits for its VM slot.")
			}
		}
		for _, c := range usage.victims(overdue) {
			pods = append(pods, q.pods[c.uid].DeepCopy())
		}
	}
	return pods
}

// requeueAfterBackoff returns pods to the queue once their backoff after a refused ungating has ended.
func (u *Ungater) requeueAfterBackoff() {
	q, now := u.Quota, u.Clock.Now()
	q.update(func() {
		for uid, until := range q.ungateBackoff {
			if now.After(until) {
				delete(q.ungateBackoff, uid)
				q.countPod(q.pods[uid])
			}
		}
	})
}

// overdue returns the pods that have held a slot past the deadline without a node, the earliest first.
func (u *poolUsage) overdue(now time.Time) (claims []*claim) {
	if !u.canGrant() || u.pool.Spec.Mode == v1alpha1.VMPoolObserve {
		return nil
	}
	deadline := time.Duration(cmp.Or(u.pool.Spec.SchedulingDeadlineSeconds, defaultSchedulingDeadlineSeconds)) * time.Second
	for _, c := range u.holders {
		if c.state == released && !c.releasedAt.IsZero() && now.Sub(c.releasedAt) > deadline {
			claims = append(claims, c)
		}
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Or(a.releasedAt.Compare(b.releasedAt), cmp.Compare(a.uid, b.uid)) })
	return claims
}

// victims returns the overdue pods whose deletion would let one waiting pod start, or nil if there are none.
// The choice is stable, so no further pod is deleted while the cache has yet to see a deletion.
func (u *poolUsage) victims(overdue []*claim) []*claim {
	if len(overdue) == 0 {
		return nil
	}
	for _, namespace := range slices.Sorted(maps.Keys(u.queues.byNamespace)) {
		if victims := u.victimsFor(u.queues.byNamespace[namespace].head(), overdue); len(victims) > 0 {
			return victims
		}
	}
	return nil
}

func (u *poolUsage) victimsFor(waiter *claim, overdue []*claim) (victims []*claim) {
	tally := limit.Tally{}
	for _, scope := range waiter.scopes() {
		tally[scope] = u.tally[scope]
	}
	for {
		exceeded := tally.Check(u.pool, waiter.scopes(), waiter.size)
		if exceeded == nil {
			return victims
		}
		i := slices.IndexFunc(overdue, func(c *claim) bool {
			return slices.Contains(c.scopes(), exceeded.Scope) && !slices.Contains(victims, c)
		})
		if i < 0 {
			return nil
		}
		victims = append(victims, overdue[i])
		tally.Add(overdue[i].scopes(), -1, overdue[i].counted)
	}
}
