package queue

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const (
	// A burst of pods must not become a burst of events.
	eventInterval, eventsAtOnce = 100 * time.Millisecond, 10

	defaultSchedulingDeadlineSeconds = 600
)

// tell gives each waiting pod one event that names its limit.
func (g *Gatekeeper) tell(context.Context) {
	g.Books.mu.Lock()
	defer g.Books.mu.Unlock()
	for _, l := range g.Books.ledgers {
		looked := 0
		for uid, c := range l.untold {
			looked++
			if looked > eventsAtOnce {
				break
			}
			if reason := l.reason(c); reason != "" {
				delete(l.untold, uid)
				g.Events.Eventf(c.object(), nil, corev1.EventTypeNormal, "WaitingForVM", "Queue", "Waiting for a VM slot: %s.", reason)
			}
		}
	}
}

// enforceDeadlines deletes the released pods that found no node. A gate cannot be
// put back, so that is the only way to give their slots to others.
func (g *Gatekeeper) enforceDeadlines(ctx context.Context) {
	for _, overdue := range g.Books.overdue(time.Now()) {
		// The version makes sure that it has not been bound in the meantime.
		err := g.Client.Delete(ctx, overdue, client.Preconditions{UID: &overdue.UID, ResourceVersion: &overdue.ResourceVersion})
		switch {
		case err == nil:
			g.Events.Eventf(overdue, nil, corev1.EventTypeWarning, "SchedulingDeadline", "Delete",
				"Deleted, because it has held a VM slot since %s without finding a node.", overdue.Annotations[v1alpha1.ReleasedAnnotation])
		case !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) && ctx.Err() == nil:
			g.Log.Error("could not delete a pod that holds a slot and has no node",
				"namespace", overdue.Namespace, "pod", overdue.Name, "error", err)
		}
	}
}

// overdue also brings back the pods that have sat out their time.
func (b *Books) overdue(now time.Time) (pods []*corev1.Pod) {
	b.change(func() {
		for uid, until := range b.deferred {
			if now.After(until) {
				delete(b.deferred, uid)
				b.enter(b.pods[uid])
			}
		}
		for _, l := range b.ledgers {
			if l.pool == nil || l.pool.Spec.Mode == v1alpha1.VMPoolObserve {
				continue
			}
			deadline := time.Duration(cmp.Or(l.pool.Spec.SchedulingDeadlineSeconds, defaultSchedulingDeadlineSeconds)) * time.Second
			for uid, c := range l.holders {
				if c.stage == released && !c.releasedAt.IsZero() && now.Sub(c.releasedAt) > deadline &&
					b.pods[uid].DeletionTimestamp == nil {
					pods = append(pods, b.pods[uid].DeepCopy())
				}
			}
		}
	})
	return pods
}
