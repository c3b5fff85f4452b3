package lockout

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/seal"
)

// Witness says what a cluster's webhooks make of a workload's pod.
type Witness interface {
	// DryRun submits one pod as w's controller would, and returns it as admitted.
	// The error is a RefusedError if admission answered no.
	DryRun(ctx context.Context, w seal.Workload, i seal.Instance) (*corev1.Pod, error)
	// Survivor returns a pod of w's template that was created after since, as it
	// was admitted then, or nil.
	Survivor(ctx context.Context, w seal.Workload, since time.Time) (*corev1.Pod, error)
}

// RefusedError is admission's reason for refusing a pod.
type RefusedError string

func (e RefusedError) Error() string { return string(e) }

// The ordinals are past any real replica's, since a dry run fails on a name in use.
var trials = [2]seal.Instance{{Hash: "5d4f6c7b8", Node: "trial-a", Ordinal: 9000}, {Hash: "7c9b8d6f5", Node: "trial-b", Ordinal: 9001}}

// testimony is what was found out about a workload's pod.
type testimony struct {
	// edits names the fields that were baked.
	edits []string
	// restless is set if a webhook might edit the baked pod again.
	restless bool
	// down is set if the webhooks could not be asked, and verified if they answered now or earlier.
	down, verified bool
	survivor       string
}

// vet decides whether w may be sealed, and bakes the webhooks' edits into its template.
func (t *treatment) vet(ctx context.Context, g *graph, w *workload) {
	found := &testimony{}
	t.findings[w] = found
	if t.Witness == nil {
		return
	}
	sealable := t.sealable(w)
	admitted, err := t.Witness.DryRun(ctx, sealable, trials[0])
	if refusal, refused := errors.AsType[RefusedError](err); refused {
		t.refuse(w, "%s", refusal)
		return
	}
	if err != nil {
		found.down = true
		t.vetSurvivor(ctx, g, w, err)
		return
	}
	if !t.bake(w, admitted) || len(found.edits) == 0 {
		return
	}
	if second, err := t.Witness.DryRun(ctx, sealable, trials[1]); err != nil {
		t.refuse(w, "a second dry run failed: %v", err)
	} else if varying := sealable.Differences(admitted, second); len(varying) > 0 {
		t.refuse(w, "a webhook gives each pod its own %s, which a template cannot", enumerate(varying, 4))
	}
	again, err := t.Witness.DryRun(ctx, t.sealable(w), trials[0])
	found.restless = err != nil || len(sealable.Differences(admitted, again)) > 0
}

func (t *treatment) vetSurvivor(ctx context.Context, g *graph, w *workload, cause error) {
	// A webhook's own pod is often older than its configuration, and was never judged.
	var since time.Time
	for _, h := range g.podHits(w) {
		if created := h.configuration.meta.CreationTimestamp.Time; created.After(since) {
			since = created
		}
	}
	switch pod, err := t.Witness.Survivor(ctx, t.sealable(w), since); {
	case err != nil:
		t.refuse(w, "%v", err)
	case pod != nil && t.bake(w, pod):
		found := t.findings[w]
		found.survivor, found.restless = pod.Name, len(found.edits) > 0
	case pod == nil && !t.Unverified:
		t.refuse(w, "the webhooks cannot be asked (%v), and no pod that they admitted is left; to go on without their answer, pass --unverified", cause)
	}
}

func (t *treatment) bake(w *workload, admitted *corev1.Pod) bool {
	sealable, found := t.sealable(w), t.findings[w]
	found.edits, found.verified = sealable.Differences(sealable.Pod(seal.Sample), admitted), true
	if len(found.edits) == 0 {
		return true
	}
	baked, err := sealable.Bake(admitted)
	if err != nil {
		t.refuse(w, "%v", err)
		return false
	}
	t.templates[w], w.template = w.template, baked
	return true
}

// podHits returns the webhooks that w's new pod goes to.
func (g *graph) podHits(w *workload) []hit {
	writes := g.cluster.writesOf(w)
	return newMatcher(g.namespaces, g.gates).hits(writes[slices.IndexFunc(writes, (*write).createsPod)])
}

// companions returns the further skips that keep a seal fitting, and notes what is unsure about it.
func (t *treatment) companions(g *graph, s skip, planned []skip) (more []skip) {
	w, found := s.part.workload, t.findings[s.part.workload]
	asked := func(gate *gate) bool {
		return found.verified && (!gate.configuration.fromFile || t.replaced[gate.configuration.Ref] != nil)
	}
	switch {
	case found.survivor != "":
		t.note("the webhooks are down, so their answer for %s was taken from its pod %s", w, found.survivor)
	case !asked(s.gate) && s.gate.mutating():
		t.note("not baked: the edits of the %s to the pod of %s; it will start without them, in normal times too", s.gate.subject(), w)
	}
	if !asked(s.gate) {
		t.note("not verified: whether the %s admits the pod of %s", s.gate.subject(), w)
	}
	for _, h := range g.podHits(w) {
		runsFirst := !s.gate.mutating() || strings.Compare(h.configuration.Name, s.gate.configuration.Name) <= 0
		switch {
		case !h.mutating() || slices.Contains(planned, skip{s.part, s.write, h.gate}):
		case found.restless && asked(h.gate):
			more = append(more, skip{s.part, s.write, h.gate})
		case runsFirst && !asked(h.gate):
			t.note("not baked: the edits of the %s to the pod of %s; if it makes any, the seal will not fit while it is up", h.subject(), w)
		}
	}
	return more
}
