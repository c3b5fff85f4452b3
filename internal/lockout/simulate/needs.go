package simulate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// inferences lists the ways to infer what a webhook's server needs before it answers. Each need that one returns has
// a reason. The assumption NeedsNothingElse withdraws them all.
var inferences = []func(*Graph, *Node) []Need{
	inferDNS,
	inferExtensionAPIs,
	inferAutoscaler,
}

// addWorkloadNeeds adds the needs of a workload that something waits for.
func (g *Graph) addWorkloadNeeds(n *Node) {
	g.addPlacementNeeds(n)
	n.needWrites(workloadWrites(g.cluster, n.Workload)...)
	for _, a := range g.assumptions.find(n.Ref, model.Needs) {
		n.needEach("another workload (as assumed)", g.assumedNode(a))
	}
	if !g.servesWebhook(n) {
		return
	}
	n.Needs = append(n.Needs, g.secretNeeds(n.Workload)...)
	if g.assumptions.has(n.Ref, model.NeedsNothingElse) {
		return
	}
	for _, infer := range inferences {
		n.Needs = append(n.Needs, infer(g, n)...)
	}
}

// addPlacementNeeds adds what every workload needs to get a pod onto a machine.
func (g *Graph) addPlacementNeeds(n *Node) {
	spec := &n.Workload.Template.Spec
	n.needEach("its pod created", g.controllerManager)
	if spec.NodeName == "" {
		n.needEach("its pod scheduled", g.scheduler)
	}
	if g.loss.fitsSurvivingNode(n.Workload) {
		return
	}
	n.needEach("a node to run on", g.newMachine)
	notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	if slices.Contains(g.networkPlugins, n) || slices.Contains(g.kubeProxies, n) || spec.HostNetwork && tolerates(spec, notReady) {
		return
	}
	// A machine is not ready until it has a pod network, so even a pod on the host's network waits for that.
	n.needEach("the pod network", g.networkPlugins...)
	if !spec.HostNetwork && !slices.Contains(g.chainedPlugins, n) {
		n.needEach("every plugin of the pod network", g.chainedPlugins...)
	}
}

// assumedNode returns the node for the other workload of a Needs assumption.
func (g *Graph) assumedNode(a model.Assumption) *Node {
	for _, w := range g.workloads {
		if w.String() == a.Other && w.Restarts() {
			return g.workloadNode(w)
		}
	}
	n := g.nodeFor(model.Subject{Ref: model.Ref{Name: a.Other}, Position: a.Position})
	n.broken = "an assumption says that it is needed, but no such workload runs"
	return n
}
