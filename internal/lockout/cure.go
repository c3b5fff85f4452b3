package lockout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/seal"
)

// CureOptions say how to cure the loss of every node.
type CureOptions struct {
	Options
	// Witness is nil without a cluster.
	Witness Witness
	// Unverified allows a seal for a pod that the webhooks cannot be asked about.
	Unverified bool
	// Prune drops the seals that are unused, or that a webhook would now refuse.
	Prune bool
}

// treatment edits a Cluster until it recovers, and remembers how it was.
type treatment struct {
	*Cluster
	CureOptions
	out        Prescription
	conditions map[*webhook][]admissionv1.MatchCondition
	templates  map[*workload]corev1.PodTemplateSpec
	findings   map[*workload]*testimony
	unsealable map[Ref]string
}

// Cure works out the fewest exemptions with which c recovers, and makes them in c.
// If there is no safe cure, the only changes are seals that a webhook would now refuse.
func (c *Cluster) Cure(ctx context.Context, o CureOptions) (*Prescription, error) {
	if len(c.Unreadable) > 0 {
		return nil, errors.New("a cure needs the whole picture, and these could not be listed:\n" + strings.Join(c.Unreadable, "\n"))
	}
	t := &treatment{
		Cluster: c, CureOptions: o, conditions: map[*webhook][]admissionv1.MatchCondition{},
		templates: map[*workload]corev1.PodTemplateSpec{}, findings: map[*workload]*testimony{}, unsealable: map[Ref]string{},
	}
	t.Lose = nil
	for _, w := range c.allWebhooks() {
		t.conditions[w] = slices.Clone(w.MatchConditions)
	}
	t.carryOverSeals()
	t.reviewSealed(ctx)
	uncured, err := c.Check(t.Options)
	if err != nil {
		return nil, err
	}
	withoutCure := t.out
	withoutCure.Conditions, withoutCure.After = t.conditionChanges(), uncured

	if g, found := t.vettedPlan(ctx); found != nil && t.follow(g, found) {
		if o.Prune {
			t.pruneUnused()
		}
		if t.out.After, err = c.Check(t.Options); err != nil {
			return nil, err
		}
		if t.out.Cured() {
			return t.prescription(), ctx.Err()
		}
		t.out.Obstacles = append(t.out.Obstacles, "With the seals in place this would remain: "+t.out.After.Findings[0].Message)
	}
	withoutCure.Obstacles = t.out.Obstacles
	return &withoutCure, ctx.Err()
}

func (c *Cluster) allWebhooks() []*webhook { return slices.Concat(inOrder(c.webhooks)...) }

func (t *treatment) graph() *graph { return t.wholeLoss(t.Options) }

func (t *treatment) note(format string, args ...any) {
	if text := sentence(format, args...); !slices.Contains(t.out.Notes, text) {
		t.out.Notes = append(t.out.Notes, text)
	}
}

// vettedPlan plans anew after each workload that it looks into, since the answer
// may rule that one out, or give its pod a label that another webhook selects.
func (t *treatment) vettedPlan(ctx context.Context) (*graph, *plan) {
	for {
		g := t.graph()
		found, proven := g.plan(t.unsealable)
		if found == nil {
			return nil, nil
		}
		next := slices.IndexFunc(found.skips, func(s skip) bool { return s.write.createsPod() && t.findings[s.part.workload] == nil })
		if next < 0 {
			if !proven {
				t.note("the loops are too tangled to compare every cure, so a smaller one may exist")
			}
			return g, found
		}
		t.vet(ctx, g, found.skips[next].part.workload)
	}
}

// follow adds the plan's conditions, and reports whether there was room for them.
func (t *treatment) follow(g *graph, found *plan) bool {
	skips := found.skips
	for _, s := range found.skips {
		if s.write.createsPod() {
			skips = append(skips, t.companions(g, s, found.skips)...)
		}
	}
	cures := map[string]int{}
	for _, s := range skips {
		e, _ := t.exempt(s.part, s.write)
		condition := e.condition(s.part)
		if slices.Contains(s.gate.MatchConditions, condition) {
			continue
		}
		if len(s.gate.MatchConditions) >= seal.MaxConditions {
			t.out.Obstacles = append(t.out.Obstacles,
				sentence("the %s has no room for more than %d match conditions; try --prune", s.gate.subject(), seal.MaxConditions))
			return false
		}
		s.gate.MatchConditions = append(slices.Clip(s.gate.MatchConditions), condition)
		if _, listed := cures[condition.Name]; !listed {
			cures[condition.Name] = len(t.out.Cures)
			t.out.Cures = append(t.out.Cures, Cure{Covers: e.covers, GivesUp: e.givesUp})
		}
		cure := &t.out.Cures[cures[condition.Name]]
		cure.Webhooks = append(cure.Webhooks, s.gate.subject())
	}
	for w, before := range t.templates {
		if !t.isSealed(w) {
			w.template = before
			delete(t.templates, w)
		}
	}
	return true
}

func (t *treatment) isSealed(w *workload) bool {
	owner := seal.Owner(w.String())
	return slices.ContainsFunc(t.allWebhooks(), func(hook *webhook) bool { return slices.ContainsFunc(hook.MatchConditions, owner.Owns) })
}

func (t *treatment) conditionChanges() (changes []ConditionChange) {
	without := func(all, others []admissionv1.MatchCondition) []admissionv1.MatchCondition {
		return slices.DeleteFunc(slices.Clone(all), func(c admissionv1.MatchCondition) bool { return slices.Contains(others, c) })
	}
	for _, w := range t.allWebhooks() {
		add, remove := without(w.MatchConditions, t.conditions[w]), without(t.conditions[w], w.MatchConditions)
		if len(add)+len(remove) > 0 {
			changes = append(changes, ConditionChange{Configuration: w.configuration.Subject, Webhook: w.Name, Add: add, Remove: remove})
		}
	}
	return changes
}

func (t *treatment) prescription() *Prescription {
	g := t.graph()
	t.out.Conditions = t.conditionChanges()
	for _, w := range g.workloads {
		if before, baked := t.templates[w]; baked {
			t.out.Templates = append(t.out.Templates, TemplateChange{Workload: w.Subject, Before: before, After: w.template})
			t.note("baked into %s: %s", w, enumerate(t.findings[w].edits, 8))
			if t.findings[w].down && !w.fromFile {
				t.out.Passes = append(t.out.Passes, g.passesFor(w)...)
			}
		}
	}
	for _, change := range t.out.Conditions {
		if rewriters := g.rewriters(change.Configuration.Ref); len(change.Add) > 0 && len(rewriters) > 0 {
			t.note("%s may be rewritten by %s, which would drop the cure; put it in that one's settings too, and keep the check running",
				change.Configuration, enumerate(rewriters, 4))
		}
	}
	return &t.out
}

func (t *treatment) refuse(w *workload, format string, args ...any) {
	t.unsealable[w.Ref] = fmt.Sprintf(format, args...)
	t.out.Obstacles = append(t.out.Obstacles, sentence("%s cannot be sealed: %s", w, t.unsealable[w.Ref]))
}
