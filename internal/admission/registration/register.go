package registration

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/seal"
)

const (
	sealPrefix = "narthex.dev/own-pod-"
	maxSeals   = 4
)

// Configurations are Narthex's two webhook configurations.
type Configurations struct {
	Mutating   *admissionv1.MutatingWebhookConfiguration
	Validating *admissionv1.ValidatingWebhookConfiguration
}

// Read fetches both configurations.
func Read(ctx context.Context, reader client.Reader) (Configurations, error) {
	c := Configurations{Mutating: &admissionv1.MutatingWebhookConfiguration{}, Validating: &admissionv1.ValidatingWebhookConfiguration{}}
	for _, object := range []client.Object{c.Mutating, c.Validating} {
		if err := reader.Get(ctx, client.ObjectKey{Name: Name}, object); err != nil {
			return c, fmt.Errorf("reading the webhook configurations: %w", err)
		}
	}
	return c, nil
}

// Plan reads what the configurations depend on besides the policies.
func (c Configurations) Plan(
	ctx context.Context, reader client.Reader, endpoint Endpoint, policies []store.Record, now time.Time,
) (Plan, error) {
	plan := Plan{Endpoint: endpoint, Policies: policies, Now: now}
	own, err := endpoint.AdmissionDeployment(ctx, reader)
	if err != nil {
		return plan, err
	}
	if own != nil {
		if plan.Seals, err = c.seals(own); err != nil {
			return plan, err
		}
	}
	plan.Classes, err = poolClasses(ctx, reader)
	return plan, err
}

// Desired returns c as it should be.
func (c Configurations) Desired(plan Plan) Configurations {
	desired := Configurations{Mutating: c.Mutating.DeepCopy(), Validating: c.Validating.DeepCopy()}
	desired.Mutating.Webhooks, desired.Validating.Webhooks = plan.Webhooks()
	desired.keepSeals(c)
	return desired
}

// keepSeals carries over what "narthex seal" added for other workloads. The entries
// are rebuilt when the policies change, so each seal goes on every one for new pods.
func (c Configurations) keepSeals(from Configurations) {
	var kept []admissionv1.MatchCondition
	keep := func(conditions []admissionv1.MatchCondition) {
		for _, condition := range conditions {
			if seal.IsSeal(condition) && !slices.Contains(kept, condition) {
				kept = append(kept, condition)
			}
		}
	}
	restore := func(rule admissionv1.RuleWithOperations, conditions *[]admissionv1.MatchCondition) {
		if rule.Operations[0] == admissionv1.Create && rule.Resources[0] == "pods" {
			*conditions = slices.Concat(*conditions, kept[:min(len(kept), seal.MaxConditions-len(*conditions))])
		}
	}
	for _, w := range from.Mutating.Webhooks {
		keep(w.MatchConditions)
	}
	for i, w := range c.Mutating.Webhooks {
		restore(w.Rules[0], &c.Mutating.Webhooks[i].MatchConditions)
	}
	kept = nil
	for _, w := range from.Validating.Webhooks {
		keep(w.MatchConditions)
	}
	for i, w := range c.Validating.Webhooks {
		restore(w.Rules[0], &c.Validating.Webhooks[i].MatchConditions)
	}
}

// seals returns the seal of own's template. Until a rollout has finished it keeps
// the earlier ones too: the old pods may be the only ones that can start.
func (c Configurations) seals(own *OwnDeployment) ([]admissionv1.MatchCondition, error) {
	expression, err := own.Workload().Seal()
	if err != nil {
		return nil, err
	}
	current := admissionv1.MatchCondition{
		Name: fmt.Sprintf("%s%.5x", sealPrefix, sha256.Sum256([]byte(expression))), Expression: expression,
	}
	seals := []admissionv1.MatchCondition{current}
	status := own.Status
	if status.ObservedGeneration == own.Generation && status.Replicas > 0 &&
		status.UpdatedReplicas == status.Replicas && status.AvailableReplicas == status.Replicas {
		return seals, nil
	}
	for _, webhook := range c.Validating.Webhooks {
		for _, earlier := range webhook.MatchConditions {
			known := slices.ContainsFunc(seals, func(s admissionv1.MatchCondition) bool { return s.Name == earlier.Name })
			if strings.HasPrefix(earlier.Name, sealPrefix) && !known {
				seals = append(seals, earlier)
			}
		}
	}
	// The oldest seal is that of the last complete rollout, so those of the attempts since then are dropped first.
	return slices.Delete(seals, 1, 1+max(0, len(seals)-maxSeals)), nil
}

// Equal reports whether both have the same webhooks.
func (c Configurations) Equal(other Configurations) bool {
	return equality.Semantic.DeepEqual(c.Mutating.Webhooks, other.Mutating.Webhooks) &&
		equality.Semantic.DeepEqual(c.Validating.Webhooks, other.Validating.Webhooks)
}

// Update writes desired where it differs from c.
func (c Configurations) Update(ctx context.Context, writer client.Writer, desired Configurations) error {
	// Validating goes first: between the two writes a pod is refused, not let through.
	for _, pair := range [][2]client.Object{{c.Validating, desired.Validating}, {c.Mutating, desired.Mutating}} {
		if !equality.Semantic.DeepEqual(pair[0], pair[1]) {
			if err := writer.Update(ctx, pair[1]); err != nil {
				return fmt.Errorf("updating the webhook configurations: %w", err)
			}
		}
	}
	return nil
}
