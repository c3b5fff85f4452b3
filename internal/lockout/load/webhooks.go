package load

import (
	"cmp"
	"reflect"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/lockout/model"
)

const defaultTimeoutSeconds = 10

func readWebhooks(c *model.Cluster, s source) error {
	decoded, err := decode[admissionv1.MutatingWebhookConfiguration](s)
	if err != nil {
		return err
	}
	var problems field.ErrorList
	if s.FromFile() {
		// A misspelt "rules" or "webhooks" would make a locked cluster look safe.
		unknown, _ := typedjson.Inspect(s.data, reflect.TypeOf(decoded), nil)
		for _, u := range unknown {
			problems = append(problems, u.Err)
		}
	}
	configuration := &model.WebhookConfiguration{
		Object: s.Object, Created: decoded.CreationTimestamp.Time, Owners: decoded.OwnerReferences, ManagedFields: decoded.ManagedFields,
	}
	var webhooks []*model.Webhook
	for i, w := range decoded.Webhooks {
		at := field.NewPath("webhooks").Index(i)
		w.FailurePolicy = cmp.Or(w.FailurePolicy, new(admissionv1.Fail))
		w.TimeoutSeconds = cmp.Or(w.TimeoutSeconds, new(int32(defaultTimeoutSeconds)))
		problems = append(problems, validateWebhook(&w, at)...)
		webhooks = append(webhooks, &model.Webhook{MutatingWebhook: w, Position: s.position(at.String()), Configuration: configuration})
	}
	if len(problems) > 0 {
		return s.invalid(problems)
	}
	if earlier := c.Webhooks[s.Ref]; len(earlier) > 0 && earlier[0].Configuration.FromCluster() {
		c.ReplacedWebhooks[s.Ref] = earlier
	}
	c.Webhooks[s.Ref] = webhooks
	return nil
}

// validateWebhook repeats the API server's validation of the fields that can change the verdict.
func validateWebhook(w *admissionv1.MutatingWebhook, at *field.Path) field.ErrorList {
	var problems field.ErrorList
	if policy := *w.FailurePolicy; policy != admissionv1.Fail && policy != admissionv1.Ignore {
		problems = append(problems, field.NotSupported(at.Child("failurePolicy"), policy, []string{"Fail", "Ignore"}))
	}
	if (w.ClientConfig.Service == nil) == (w.ClientConfig.URL == nil) {
		problems = append(problems, field.Required(at.Child("clientConfig"), "give either service or url"))
	}
	for i, selector := range []*metav1.LabelSelector{w.NamespaceSelector, w.ObjectSelector} {
		if _, err := metav1.LabelSelectorAsSelector(selector); err != nil {
			problems = append(problems, typedjson.Problem(at.Child([]string{"namespaceSelector", "objectSelector"}[i]), err.Error()))
		}
	}
	operations := []admissionv1.OperationType{
		admissionv1.OperationAll, admissionv1.Create, admissionv1.Update, admissionv1.Delete, admissionv1.Connect,
	}
	for i, rule := range w.Rules {
		for _, operation := range rule.Operations {
			if !slices.Contains(operations, operation) {
				problems = append(problems, field.NotSupported(at.Child("rules").Index(i).Child("operations"), operation, operations))
			}
		}
	}
	return problems
}
