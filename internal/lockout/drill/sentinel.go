package drill

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout"
)

// The API server does not say when it has loaded a webhook or a policy. But it
// loads them in order, so a sentinel that is stored last speaks for them all.
// Something in the input may refuse the probe first, which shows as much.

const sentinelName = "narthex-drill-sentinel"

var sentinelRule = admissionv1.RuleWithOperations{
	Operations: []admissionv1.OperationType{admissionv1.Create},
	Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"podtemplates"}},
}

func (s *stage) probeUntil(ctx context.Context, what string, loaded func(error) bool) error {
	if err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		probe := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: sentinelName}}
		probe.Template.Spec.Containers = []corev1.Container{{Name: "probe", Image: "probe"}}
		return loaded(s.client.Create(ctx, probe, client.DryRunAll)), nil
	}); err != nil {
		return fmt.Errorf("waiting for the API server to load the %s: %w", what, err)
	}
	return nil
}

func (s *stage) awaitWebhooks(ctx context.Context) error {
	var mutating, validating atomic.Bool
	address := func(called *atomic.Bool) admissionv1.WebhookClientConfig {
		answer := s.standIns.webhook(sentinelName, lockout.Backend{}, false)
		return admissionv1.WebhookClientConfig{
			CABundle: s.standIns.bundle, URL: new(s.standIns.route(func(w http.ResponseWriter, r *http.Request) {
				called.Store(true)
				answer(w, r)
			})),
		}
	}
	named, rules := metav1.ObjectMeta{Name: sentinelName}, []admissionv1.RuleWithOperations{sentinelRule}
	const name = "sentinel.drill.narthex.dev"
	none, versions := new(admissionv1.SideEffectClassNone), []string{"v1"}
	if err := errors.Join(
		s.client.Create(ctx, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: named, Webhooks: []admissionv1.MutatingWebhook{
			{Name: name, Rules: rules, ClientConfig: address(&mutating), SideEffects: none, AdmissionReviewVersions: versions},
		}}),
		s.client.Create(ctx, &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named, Webhooks: []admissionv1.ValidatingWebhook{
			{Name: name, Rules: rules, ClientConfig: address(&validating), SideEffects: none, AdmissionReviewVersions: versions},
		}}),
	); err != nil {
		return err
	}
	return s.probeUntil(ctx, "webhooks", func(err error) bool { return mutating.Load() && validating.Load() || isRefusal(err) })
}

func isRefusal(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "denied request") || strings.Contains(err.Error(), "resulted in error"))
}

func (s *stage) awaitPolicies(ctx context.Context) error {
	named := metav1.ObjectMeta{Name: sentinelName}
	if err := errors.Join(
		s.client.Create(ctx, &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: sentinelRule}},
			},
			Validations: []admissionv1.Validation{{Expression: "false"}},
		}}),
		s.client.Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{
			ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: sentinelName, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
			},
		}),
	); err != nil {
		return err
	}
	return s.probeUntil(ctx, "admission policies", isRefusal)
}
