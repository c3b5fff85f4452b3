package lockout

import (
	"context"
	"errors"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/seal"
)

// askAgain is a harmless annotation with which a pod fits no seal.
const askAgain = "narthex.dev/dry-run"

// carryOverSeals copies the cluster's seals into the files that would replace
// them, so that the old templates stay sealed during an upgrade.
func (t *treatment) carryOverSeals() {
	for _, w := range t.allWebhooks() {
		for _, earlier := range t.replaced[w.configuration.Ref] {
			for _, c := range earlier.MatchConditions {
				if earlier.Name == w.Name && seal.IsSeal(c) && !slices.Contains(w.MatchConditions, c) {
					w.MatchConditions = append(slices.Clip(w.MatchConditions), c)
				}
			}
		}
	}
}

// reviewSealed asks about the pods that already have a seal. A webhook installed
// since may edit one, and a skipped webhook may have changed its mind.
func (t *treatment) reviewSealed(ctx context.Context) {
	if t.Witness == nil {
		return
	}
	for _, w := range inOrder(t.workloads) {
		sealable, owner := t.sealable(w), seal.Owner(w.String())
		if !t.isSealed(w) {
			continue
		}
		switch admitted, err := t.Witness.DryRun(ctx, sealable, trials[0]); {
		case errors.As(err, new(RefusedError)):
		case err != nil:
			t.widenSeals(w, nil)
		case len(sealable.Differences(sealable.Pod(seal.Sample), admitted)) > 0:
			t.vet(ctx, t.graph(), w)
		default:
			t.widenSeals(w, admitted)
		}
		if !t.Prune {
			continue
		}
		sealable.Template = *sealable.Template.DeepCopy()
		metav1.SetMetaDataAnnotation(&sealable.Template.ObjectMeta, askAgain, "true")
		_, err := t.Witness.DryRun(ctx, sealable, trials[0])
		if refusal, refused := errors.AsType[RefusedError](err); refused {
			t.drop(owner.Owns)
			t.refuse(w, "%s", refusal)
			t.out.Dropped = append(t.out.Dropped, sentence("the seals of %s, whose pod is now refused", w))
		} else if err != nil {
			t.note("the webhooks could not be asked again about %s: %v", w, err)
		}
	}
}

// drop removes conditions from every webhook, and returns a way to put them back.
func (t *treatment) drop(unwanted func(admissionv1.MatchCondition) bool) (restore func()) {
	before := map[*webhook][]admissionv1.MatchCondition{}
	for _, w := range t.allWebhooks() {
		before[w], w.MatchConditions = w.MatchConditions, slices.DeleteFunc(slices.Clone(w.MatchConditions), unwanted)
	}
	return func() {
		for w, conditions := range before {
			w.MatchConditions = conditions
		}
	}
}

// pruneUnused drops each seal without which the cluster recovers just as well.
func (t *treatment) pruneUnused() {
	var names []string
	for _, w := range t.allWebhooks() {
		for _, c := range w.MatchConditions {
			if seal.IsSeal(c) && !slices.Contains(names, c.Name) && !t.awaitsRollout(c) {
				names = append(names, c.Name)
			}
		}
	}
	for _, name := range names {
		restore := t.drop(func(c admissionv1.MatchCondition) bool { return c.Name == name })
		if remaining, _ := t.graph().plan(nil); remaining == nil || len(remaining.skips) > 0 {
			restore()
		} else {
			t.out.Dropped = append(t.out.Dropped, name+", which no recovery needs.")
		}
	}
}

func (t *treatment) awaitsRollout(c admissionv1.MatchCondition) bool {
	for _, w := range t.workloads {
		if _, baked := t.templates[w]; (w.rollingOut || baked && !w.fromFile) && seal.Owner(w.String()).Owns(c) {
			return true
		}
	}
	return false
}
