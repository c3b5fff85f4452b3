package lockout

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narthex-dev/narthex/internal/seal"
)

// widenSeals replaces each seal of w's template that allows for less of what an API server adds than this release's
// does, unless a dry run has shown that it fits. admitted is the dry run's pod, or nil if that met a dead webhook.
func (t *treatment) widenSeals(w *workload, admitted *corev1.Pod) {
	sealable, owner := t.sealable(w), seal.Owner(w.String())
	expression, err := sealable.Seal()
	if err != nil || len(expression) > seal.MaxExpressionLength {
		return
	}
	current := owner.Condition(expression)
	tooNarrow := func(c admissionv1.MatchCondition) bool {
		return owner.Owns(c) && c != current && fits(c, sealable.Pod(seal.Sample)) && (admitted == nil || !fits(c, admitted))
	}
	for _, hook := range t.allWebhooks() {
		if !slices.ContainsFunc(hook.MatchConditions, tooNarrow) {
			continue
		}
		hook.MatchConditions = slices.DeleteFunc(slices.Clone(hook.MatchConditions), tooNarrow)
		if !slices.Contains(hook.MatchConditions, current) {
			hook.MatchConditions = append(hook.MatchConditions, current)
		}
		t.note("the seal of %s is replaced by one that allows for what this API server may add to the pod", w)
	}
}

func fits(c admissionv1.MatchCondition, pod *corev1.Pod) bool {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return false
	}
	holds, err := seal.Matches(c.Expression, pod.Namespace, object)
	return holds && err == nil
}
