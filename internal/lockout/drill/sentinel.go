package drill

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout/poll"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

// The API server does not say when it has loaded a webhook or a policy. But it loads them in order,
// so once a sentinel that was created last takes effect, all of them have. If something in the input refuses the probe
// first, that also shows that they are loaded.

const sentinelName = "narthex-drill-sentinel"

var sentinelRule = admissionv1.RuleWithOperations{
	Operations: []admissionv1.OperationType{admissionv1.Create},
	Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"podtemplates"}},
}

func (f *fixture) probeUntil(ctx context.Context, what string, loaded func(error) bool) error {
	ctx, cancel := poll.WithTimeout(ctx, f.clock, time.Minute)
	defer cancel()
	if !poll.Until(ctx, f.clock, pollInterval/2, func() bool {
		probe := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: sentinelName}}
		probe.Template.Spec.Containers = []corev1.Container{{Name: "probe", Image: "probe"}}
		return loaded(f.client.Create(ctx, probe, client.DryRunAll))
	}) {
		return fmt.Errorf("waiting for the API server to load the %s: %w", what, context.Cause(ctx))
	}
	return nil
}

func (f *fixture) awaitWebhooks(ctx context.Context) error {
	var mutating, validating atomic.Bool
	address := func(called *atomic.Bool) admissionv1.WebhookClientConfig {
		answer := f.backends.webhook(sentinelName, simulate.Backend{}, false)
		return admissionv1.WebhookClientConfig{
			CABundle: f.backends.caBundle, URL: new(f.backends.route(func(w http.ResponseWriter, r *http.Request) {
				called.Store(true)
				answer(w, r)
			})),
		}
	}
	named, rules := metav1.ObjectMeta{Name: sentinelName}, []admissionv1.RuleWithOperations{sentinelRule}
	const name = "sentinel.drill.narthex.dev"
	none, versions := new(admissionv1.SideEffectClassNone), []string{"v1"}
	if err := f.createAll(ctx,
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: named, Webhooks: []admissionv1.MutatingWebhook{
			{Name: name, Rules: rules, ClientConfig: address(&mutating), SideEffects: none, AdmissionReviewVersions: versions},
		}},
		&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named, Webhooks: []admissionv1.ValidatingWebhook{
			{Name: name, Rules: rules, ClientConfig: address(&validating), SideEffects: none, AdmissionReviewVersions: versions},
		}},
	); err != nil {
		return err
	}
	return f.probeUntil(ctx, "webhooks", func(err error) bool { return mutating.Load() && validating.Load() || isRefusal(err) })
}

func (f *fixture) createAll(ctx context.Context, objects ...client.Object) error {
	for _, object := range objects {
		if err := f.client.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func isRefusal(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "denied request") || strings.Contains(err.Error(), "resulted in error"))
}

func (f *fixture) awaitPolicies(ctx context.Context) error {
	named := metav1.ObjectMeta{Name: sentinelName}
	if err := f.createAll(ctx,
		&admissionv1.ValidatingAdmissionPolicy{ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &admissionv1.MatchResources{
				ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: sentinelRule}},
			},
			Validations: []admissionv1.Validation{{Expression: "false"}},
		}},
		&admissionv1.ValidatingAdmissionPolicyBinding{
			ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
				PolicyName: sentinelName, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
			},
		},
	); err != nil {
		return err
	}
	return f.probeUntil(ctx, "admission policies", isRefusal)
}
