package queue

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// A burst of pods must not become a burst of events.
const eventInterval, eventsAtOnce = 100 * time.Millisecond, 10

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

// endDeferrals brings back the pods that have sat out their time.
func (g *Gatekeeper) endDeferrals(context.Context) {
	b := g.Books
	b.change(func() {
		for uid, until := range b.deferred {
			if time.Now().After(until) {
				delete(b.deferred, uid)
				b.enter(b.pods[uid])
			}
		}
	})
}
