package registration

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/seal"
)

const classCondition = "has-a-pools-class"

func poolClasses(ctx context.Context, reader client.Reader) ([]string, error) {
	var pools v1alpha1.VMPoolList
	if err := reader.List(ctx, &pools); err != nil && !crds.IsMissing(err) {
		return nil, fmt.Errorf("listing VMPools: %w", err)
	}
	return slices.Sorted(maps.Keys(v1alpha1.PoolsByClass(pools.Items))), nil
}

// poolWebhook covers new peer pods in every namespace, and no other pod. It comes
// last, so that it sees a class that a policy has given.
func (p Plan) poolWebhook(verb, path string) []admissionv1.ValidatingWebhook {
	if len(p.Classes) == 0 {
		return nil
	}
	w := p.webhook("peer-pods."+verb+".narthex.dev", path, podRule(admissionv1.Create, "pods"))
	w.MatchConditions = []admissionv1.MatchCondition{{
		Name: classCondition, Expression: `object.spec.?runtimeClassName.orValue("") in ` + seal.Strings(p.Classes...),
	}}
	return []admissionv1.ValidatingWebhook{w}
}

// Admits reports whether both configurations cover the new pods of a runtime class.
func Admits(ctx context.Context, reader client.Reader, class string) (bool, error) {
	c, err := Read(ctx, reader)
	covers := func(conditions []admissionv1.MatchCondition) bool {
		return len(conditions) > 0 && conditions[0].Name == classCondition &&
			strings.Contains(conditions[0].Expression, strconv.Quote(class))
	}
	return slices.ContainsFunc(c.Mutating.Webhooks, func(w admissionv1.MutatingWebhook) bool { return covers(w.MatchConditions) }) &&
		slices.ContainsFunc(c.Validating.Webhooks, func(w admissionv1.ValidatingWebhook) bool { return covers(w.MatchConditions) }), err
}
