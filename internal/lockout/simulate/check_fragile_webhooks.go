package simulate

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

const expiryWarningPeriod = 30 * 24 * time.Hour

// checkFragileWebhooks warns about what makes an outage of a fail-closed webhook more likely.
func checkFragileWebhooks(a *analysis) (findings []Finding) {
	seen := map[*Node]bool{}
	firstVisit := func(n *Node) bool {
		first := !seen[n]
		seen[n] = true
		return first
	}
	for _, w := range a.webhooks {
		if !w.FailsClosed() {
			continue
		}
		if expiry, known := w.CAExpiry(); known && expiry.After(a.now) && expiry.Before(a.now.Add(expiryWarningPeriod)) {
			findings = append(findings, warning("expiring", w.Subject(), "the CA bundle of the %s expires on %s",
				w.Subject(), expiry.UTC().Format(time.DateOnly)))
		}
		if w.server.broken != "" && firstVisit(w.server) {
			findings = append(findings, warning("dead-webhook", w.Subject(), "the %s refuses every request that it matches, because of %s: %s",
				w.Subject(), w.server, w.server.broken))
		}
		for _, n := range w.server.backends {
			if firstVisit(n) {
				findings = append(findings, redundancyWarnings(a.cluster, n.Workload)...)
			}
		}
	}
	return findings
}

func redundancyWarnings(c *model.Cluster, w *model.Workload) (findings []Finding) {
	if w.Kind == "DaemonSet" {
		return nil
	}
	if w.Replicas == 1 {
		return []Finding{warning("one-replica", w.Subject, "%s serves a fail-closed webhook with one replica", w)}
	}
	if nodes := nodesRunning(c, w); len(nodes) == 1 {
		findings = append(findings, warning("one-node", w.Subject, "every ready replica of %s is on %s", w, nodes[0]))
	}
	if !hasDisruptionBudget(c, w) {
		findings = append(findings,
			warning("no-disruption-budget", w.Subject, "%s serves a fail-closed webhook and has no PodDisruptionBudget", w))
	}
	return findings
}

// nodesRunning lists the nodes on which w has a ready pod.
func nodesRunning(c *model.Cluster, w *model.Workload) []string {
	nodes := map[string]bool{}
	for _, pod := range c.Pods {
		if pod.Namespace == w.Namespace && pod.Ready && c.WorkloadOf(pod) == w {
			nodes[pod.NodeName] = true
		}
	}
	return slices.Collect(maps.Keys(nodes))
}

func hasDisruptionBudget(c *model.Cluster, w *model.Workload) bool {
	for _, budget := range c.DisruptionBudgets {
		if budget.Namespace == w.Namespace && budget.Spec.Selector != nil &&
			model.ParseSelector(budget.Spec.Selector).Matches(labels.Set(w.Template.Labels)) {
			return true
		}
	}
	return false
}
