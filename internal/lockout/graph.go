package lockout

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// part is something that has to come back: a workload, a Service, new nodes, a
// control plane component.
type part struct {
	Subject
	workload *workload
	// servers are the workloads behind a Service.
	servers []*part
	needs   []need
	// survives lets others use the part from the start. Its own needs still count.
	survives bool
	// essential parts decide the verdict. The rest matter only to those that need them.
	essential bool
	// broken says why the part never answers; doubt, why nobody can tell.
	broken, doubt string
}

// need is one thing that a part waits for: any one of some parts, or a write.
type need struct {
	// why completes "it needs", for a need of other parts.
	why   string
	anyOf []*part

	write *write
	hits  []hit
	// denials are admission policies that refuse the write whatever is up.
	denials []*part

	// maybe marks a need that only the cautious run counts.
	maybe bool
	// freshOnly marks a need of a new install or a restore, where Secrets are missing.
	freshOnly bool
}

// graph holds the parts that something waits for. Other workloads are judged
// afterwards, against the few webhooks that stay down.
type graph struct {
	cluster    *Cluster
	loss       *loss
	vouched    *vouching
	now        time.Time
	rights     rights
	namespaces namespaces

	gates    []*gate
	policies []boundPolicy
	parts    []*part
	byRef    map[Ref]*part
	// workloads is in order, and byNamespace holds the same.
	workloads   []*workload
	byNamespace map[string][]*workload

	controllers, scheduler, nodes *part
	infrastructure
}

func newGraph(c *Cluster, l *loss, vouched *vouching, now time.Time) *graph {
	g := &graph{
		cluster:     c,
		loss:        l,
		vouched:     vouched,
		now:         now,
		rights:      c.clusterRights(),
		namespaces:  namespaces{c, map[string]*corev1.Namespace{}},
		policies:    c.boundPolicies(),
		byRef:       map[Ref]*part{},
		workloads:   inOrder(c.workloads),
		byNamespace: map[string][]*workload{},
	}
	for _, w := range g.workloads {
		g.byNamespace[w.Namespace] = append(g.byNamespace[w.Namespace], w)
	}
	g.controllers, g.scheduler, g.nodes = g.essential("the controller manager"), g.essential("the scheduler"), g.essential("a new node")
	g.findInfrastructure()
	for _, webhooks := range inOrder(c.webhooks) {
		for _, w := range webhooks {
			g.gates = append(g.gates, &gate{
				webhook: w, selectors: parseSelectors(w.NamespaceSelector, w.ObjectSelector), backend: g.backendOf(w),
			})
		}
	}

	g.controllers.needWrites(controllerManagerWrites()...)
	g.scheduler.needWrites(leaderWrite("kube-scheduler"))
	g.nodes.needs = []need{{why: "its certificate and its taints handled", anyOf: []*part{g.controllers}}}
	g.nodes.needWrites(nodeWrites(g.newNodeLabels())...)
	for _, w := range g.workloads {
		if w.restarts() && vouched.holds(w.String(), Needs) {
			g.workloadPart(w)
		}
	}
	// Describing one part can add others, so the list grows as it is walked.
	for i := 0; i < len(g.parts); i++ {
		if p := g.parts[i]; p.workload != nil {
			g.describeWorkload(p, true)
		}
	}
	all := newMatcher(g.namespaces, g.gates)
	for _, p := range slices.Clone(g.parts) {
		g.match(p, all)
	}
	return g
}

func (g *graph) newNodeLabels() map[string]string {
	if len(g.loss.lostNodes) > 0 {
		return maps.Clone(g.loss.lostNodes[0].Labels)
	}
	return map[string]string{corev1.LabelHostname: newNodeName, corev1.LabelOSStable: "linux"}
}

// part returns the part for subject, and whether this call made it.
func (g *graph) part(subject Subject) (p *part, made bool) {
	p = g.byRef[subject.Ref]
	if p == nil {
		p, made = &part{Subject: subject}, true
		g.byRef[subject.Ref], g.parts = p, append(g.parts, p)
	}
	return p, made
}

func (g *graph) essential(name string) *part {
	p, _ := g.part(Subject{Ref: Ref{Name: name}})
	p.essential = true
	return p
}

func (g *graph) workloadPart(w *workload) *part {
	p, _ := g.part(w.Subject)
	p.workload, p.essential, p.survives = w, true, g.loss.leaves(w.Namespace, w.template.Labels)
	return p
}

func (p *part) needWrites(writes ...*write) {
	for _, w := range writes {
		p.needs = append(p.needs, need{write: w})
	}
}

func (p *part) needEach(why string, others []*part) {
	for _, other := range others {
		if other != p {
			p.needs = append(p.needs, need{why: why, anyOf: []*part{other}})
		}
	}
}

// match finds which webhooks, and which admission policies, each of p's writes meets.
func (g *graph) match(p *part, webhooks *matcher) {
	for i := range p.needs {
		n := &p.needs[i]
		if n.write == nil {
			continue
		}
		n.hits = webhooks.hits(n.write)
		for _, bound := range g.policies {
			if reason := g.namespaces.denial(bound, n.write); reason != "" {
				denial, _ := g.part(bound.binding.Subject)
				denial.broken, n.denials = reason, append(n.denials, denial)
			}
		}
	}
}
