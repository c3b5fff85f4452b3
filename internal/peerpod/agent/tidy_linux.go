package agent

import (
	"context"
	"time"
)

const tidyInterval = 2 * time.Second

// tidy stands in for every StopVM that was never sent, or was lost.
func (a *agent) tidy(ctx context.Context) {
	// The records come first: one's sandbox is there before it, so a new one is not taken for a stray.
	for _, record := range a.records.cachedAll(ctx) {
		if record.Spec.Connection != nil && record.DeletionTimestamp == nil && a.find(record.Spec.SandboxID) == nil {
			a.log.Info("deleting a record that has no sandbox", "record", record.Name, "error", a.records.remove(ctx, record.Name))
		}
	}
	for _, s := range a.all() {
		if why := a.abandoned(ctx, s.now()); why != "" {
			a.log.Info("stopping a sandbox", "sandbox", s.now().ID, "because", why)
			<-s.stopLater(why)
		}
	}
}

// abandoned never goes by a failure to look, which would turn an API server's outage into the pods'.
func (a *agent) abandoned(ctx context.Context, s state) string {
	switch {
	case s.Phase == stopping:
		return "it has not been stopped in full"
	case s.Tunnel.Namespace.Gone():
		return "its network namespace is gone"
	case s.Phase != running:
		return ""
	case s.Relay.Ended():
		return "its relay has ended"
	case ended(a.records.cached(ctx, s.record())) != nil && a.records.confirmEnded(ctx, s.record()) != nil:
		return "its VM is gone"
	default:
		return ""
	}
}
