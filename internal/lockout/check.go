package lockout

import (
	"fmt"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
)

// Options say which loss to play.
type Options struct {
	// Lose picks nodes by name, "zone=NAME" or label selector. Empty means all of them.
	Lose        []string
	Assumptions []Assumption
	Now         time.Time
}

// Check plays the loss. The error is for options that do not fit the cluster.
func (c *Cluster) Check(o Options) (*Result, error) {
	l, err := c.lose(o.Lose)
	if err != nil {
		return nil, err
	}
	g := newGraph(c, l, newVouching(o.Assumptions), o.Now)
	plain, hanging := g.simulate(weather{}), g.simulate(weather{hanging: true})
	cautious, fresh := g.simulate(weather{hanging: true, cautious: true}), g.simulate(weather{fresh: true})
	result := &Result{Verdict: Recovers, Loss: l.description, Findings: []Finding{}, Assumptions: o.Assumptions}
	result.OtherWorkloads = g.finish(plain, hanging, cautious)

	switch {
	case len(c.Unreadable) > 0:
		// A Service that could not be listed looks like one that does not exist.
		result.Verdict = Unknown
	case len(plain.down()) > 0:
		result.fail(Locks, plain)
	case len(hanging.down()) > 0:
		result.fail(AtRisk, hanging)
	case len(cautious.down()) > 0:
		result.Verdict, result.Findings = Unknown, cautious.explain(Unknown)
	}
	unseen := g.unseen()
	if len(unseen) > 0 && result.Verdict == Recovers {
		result.Verdict = Unknown
	}
	result.Findings = append(result.Findings, unseen...)
	if result.Verdict == Recovers {
		result.StartOrder, result.dependencies = hanging.startOrder(), g.dependencies
		result.Findings = append(result.Findings, fresh.explainFresh()...)
	}
	if len(c.Unreadable) == 0 {
		result.Findings = append(result.Findings, g.weakSpots()...)
	}
	return result, nil
}

func (r *Result) fail(verdict Verdict, failed *run) {
	r.Verdict, r.Findings = verdict, failed.explain(verdict)
	for _, p := range failed.down() {
		r.Down = append(r.Down, p.Subject)
	}
}

// unseen lists what may be there without showing.
func (g *graph) unseen() (findings []Finding) {
	for _, problem := range g.cluster.Unreadable {
		findings = append(findings, Finding{
			Level: Unknown, Kind: "unreadable", Subject: Subject{Ref: Ref{Name: "the cluster"}},
			Message: "Could not list " + problem + ".", Next: "Run the check with rights to list that resource.",
		})
	}
	served := map[*workload]bool{}
	for _, gate := range g.gates {
		for _, p := range gate.backend.servers {
			served[p.workload] = true
		}
		// In a live cluster, no rules means no rules.
		if len(gate.Rules) == 0 && gate.configuration.fromFile && *gate.FailurePolicy == admissionv1.Fail &&
			!g.vouched.holds(gate.subject().String(), BlocksNothing) {
			findings = append(findings, Finding{
				Level: Unknown, Kind: "no-rules", Subject: gate.subject(), Next: vouchAdvice(gate.subject(), BlocksNothing),
				Message: fmt.Sprintf("The %s fails closed and has no rules yet, so something writes them at run time.", gate.subject()),
			})
		}
	}
	for _, w := range g.workloads {
		registers := func(resource string) bool { return g.rights.may(w, "create", admissionv1.GroupName, resource) }
		if w.fromFile && !served[w] &&
			slices.ContainsFunc([]string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"}, registers) &&
			!g.sharesAccountWith(w, served) && !g.vouched.holds(w.String(), RegistersNoWebhooks) {
			findings = append(findings, Finding{
				Level: Unknown, Kind: "hidden-webhooks", Subject: w.Subject, Next: vouchAdvice(w.Subject, RegistersNoWebhooks),
				Message: fmt.Sprintf("%s may create webhook configurations, and no given webhook points at it.", w),
			})
		}
	}
	return findings
}

// sharesAccountWith reports whether w has its rights only as a webhook server's sibling.
func (g *graph) sharesAccountWith(w *workload, served map[*workload]bool) bool {
	return slices.ContainsFunc(g.byNamespace[w.Namespace], func(other *workload) bool {
		return served[other] && poddefault.ServiceAccount(other.asPod()) == poddefault.ServiceAccount(w.asPod())
	})
}

func vouchAdvice(about Subject, claim Claim) string {
	return fmt.Sprintf("If you know better, add this to an --assume file: {about: %q, that: %s, reason: ...}", about.String(), claim)
}

// startOrder leaves out Services, which follow their pods at once.
func (r *run) startOrder() (order [][]Subject) {
	for _, wave := range r.waves {
		var subjects []Subject
		for _, p := range wave {
			if p.essential {
				subjects = append(subjects, p.Subject)
			}
		}
		if len(subjects) > 0 {
			order = append(order, subjects)
		}
	}
	return order
}

// dependencies is what each part waits for at the moment of the loss, apart from
// the control plane and nodes, which everything waits for.
func (g *graph) dependencies() (steps []Step) {
	start := &run{up: map[*part]bool{g.controllers: true, g.scheduler: true, g.nodes: true}}
	for _, p := range g.parts {
		waits, seen := start.allWaits(p), map[*part]bool{}
		for _, w := range waits {
			if w.on != nil && !seen[w.on] {
				seen[w.on] = true
				steps = append(steps, stepOf(w, waits))
			}
		}
	}
	return steps
}
