package agent

import (
	"context"
	"time"
)

const gcInterval = 2 * time.Second

// collectGarbage cleans up after every StopVM call that was never sent, or was lost.
func (a *agent) collectGarbage(ctx context.Context) {
	// A sandbox is stored before its PodVM is created, so listing the PodVMs first never mistakes a new one for an orphan.
	for _, podVM := range a.podVMs.listCached(ctx) {
		if podVM.Spec.Connection != nil && podVM.DeletionTimestamp == nil && a.find(podVM.Spec.SandboxID) == nil {
			a.log.Info("deleting a PodVM that has no sandbox", "podVM", podVM.Name, "error", a.podVMs.remove(ctx, podVM.Name))
		}
	}
	for _, s := range a.all() {
		if reason := a.whyAbandoned(ctx, s.snapshot()); reason != "" {
			a.log.Info("stopping a sandbox", "sandbox", s.snapshot().ID, "because", reason)
			<-s.stopAsync(reason)
		}
	}
}

// whyAbandoned returns why a sandbox must be stopped, or "". A check that fails is
// no reason, or an outage of the API server would stop the pods.
func (a *agent) whyAbandoned(ctx context.Context, s state) string {
	switch {
	case s.Phase == stopping:
		return "an earlier start or stop did not finish"
	case s.Tunnel.Namespace.Gone():
		return "its network namespace is gone"
	case s.Phase != running:
		return ""
	case s.Relay.Ended():
		return "its relay has ended"
	case checkAlive(a.podVMs.getCached(ctx, s.podVMName())) != nil && a.podVMs.confirmAlive(ctx, s.podVMName()) != nil:
		return "its VM is gone"
	default:
		return ""
	}
}
