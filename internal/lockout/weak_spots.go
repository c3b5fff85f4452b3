package lockout

import (
	"maps"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

const expiresSoon = 30 * 24 * time.Hour

type warnings []Finding

func (w *warnings) add(kind string, about Subject, format string, args ...any) {
	*w = append(*w, Finding{Level: Warning, Kind: kind, Subject: about, Message: sentence(format, args...)})
}

// weakSpots lists what makes an outage likelier, or the verdict less sure.
func (g *graph) weakSpots() []Finding {
	var found warnings
	seen := map[*part]bool{}
	once := func(p *part) bool {
		first := !seen[p]
		seen[p] = true
		return first
	}
	for _, gate := range g.gates {
		if *gate.FailurePolicy != admissionv1.Fail {
			continue
		}
		if expiry, known := gate.expiry(); known && expiry.After(g.now) && expiry.Before(g.now.Add(expiresSoon)) {
			found.add("expiring", gate.subject(), "the CA bundle of the %s expires on %s",
				gate.subject(), expiry.UTC().Format(time.DateOnly))
		}
		if gate.backend.broken != "" && once(gate.backend) {
			found.add("dead-webhook", gate.subject(), "the %s refuses all that it matches, because of %s: %s",
				gate.subject(), gate.backend, gate.backend.broken)
		}
		for _, p := range gate.backend.servers {
			if once(p) {
				g.weakServer(p.workload, &found)
			}
		}
	}
	for _, e := range inOrder(g.cluster.extensions) {
		if e.service != nil && g.reach(*e.service).broken != "" {
			found.add("dead-api", e.Subject, "%s stalls discovery and garbage collection, because of %s: %s",
				e, g.reach(*e.service), g.reach(*e.service).broken)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(g.namespaces.seen)) {
		builtIn := slices.Contains([]string{metav1.NamespaceDefault, kubeSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}, name)
		if !builtIn && g.cluster.namespace(name) == nil {
			found.add("missing-namespace", Subject{Ref: Ref{Kind: "Namespace", Name: name}},
				"the Namespace %s is not given, so it was taken to have no labels", name)
		}
	}
	for i, a := range g.vouched.assumptions {
		if !g.vouched.used[i] {
			found.add("unused-assumption", Subject{Ref{Name: a.About}, a.Place},
				"the assumption %s about %q was not needed", a.That, a.About)
		}
	}
	return found
}

// weakServer looks at a workload behind a fail-closed webhook.
func (g *graph) weakServer(w *workload, found *warnings) {
	if w.Kind == "DaemonSet" {
		return
	}
	if w.replicas == 1 {
		found.add("one-replica", w.Subject, "%s serves a fail-closed webhook with one replica", w)
		return
	}
	nodes := map[string]int{}
	for _, pod := range g.cluster.pods {
		if pod.Namespace == w.Namespace && pod.ready && selects(w.template.Labels, pod.meta.Labels) {
			nodes[pod.nodeName]++
		}
	}
	if len(nodes) == 1 {
		found.add("one-node", w.Subject, "every ready replica of %s is on %s", w, slices.Collect(maps.Keys(nodes))[0])
	}
	for _, budget := range g.cluster.budgets {
		if budget.Namespace == w.Namespace && budget.Spec.Selector != nil &&
			parseSelectors(nil, budget.Spec.Selector).object.Matches(labels.Set(w.template.Labels)) {
			return
		}
	}
	found.add("no-disruption-budget", w.Subject, "%s serves a fail-closed webhook and has no PodDisruptionBudget", w)
}
