package queue

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// These limit the events of each pool, so that a burst of pods does not become a burst of events.
const (
	eventInterval        = 100 * time.Millisecond
	maxEventsPerInterval = 10
)

// emitWaitingEvents gives each waiting pod one event that names the limit which holds it back.
func (u *Ungater) emitWaitingEvents() {
	u.Quota.mu.Lock()
	defer u.Quota.mu.Unlock()
	for _, usage := range u.Quota.usage {
		examined := 0
		for uid, c := range usage.needEvent {
			examined++
			if examined > maxEventsPerInterval {
				break
			}
			if reason := usage.waitReason(c); reason != "" {
				delete(usage.needEvent, uid)
				u.Events.Eventf(c.object(), nil, corev1.EventTypeNormal, "WaitingForVM", "Queue", "Waiting for a VM slot: %s.", reason)
			}
		}
	}
}

// waitReason says why a pod waits. It is empty if the pod is about to get a slot.
func (u *poolUsage) waitReason(c *claim) string {
	if u.pool == nil || u.pool.DeletionTimestamp != nil {
		return "its pool is being deleted, or is gone"
	}
	if !u.canGrant() {
		return "the VMs of the pool " + u.pool.Name + " have not been listed yet"
	}
	if exceeded := u.blockingLimit(c); exceeded != nil {
		return "the pool " + u.pool.Name + " is at " + exceeded.String()
	}
	return ""
}
