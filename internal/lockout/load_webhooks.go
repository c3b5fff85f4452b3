package lockout

import (
	"cmp"
	"reflect"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
)

const defaultTimeoutSeconds = 10

func (c *Cluster) addWebhooks(s source) error {
	decoded, err := decode[admissionv1.MutatingWebhookConfiguration](s)
	if err != nil {
		return err
	}
	var problems field.ErrorList
	if s.fromFile {
		// A misspelt "rules" or "webhooks" would make a locked cluster look safe.
		unknown, _ := typedjson.Inspect(s.data, reflect.TypeOf(decoded), nil)
		for _, u := range unknown {
			problems = append(problems, u.Err)
		}
	}
	if earlier := c.webhooks[s.Ref]; len(earlier) > 0 && !earlier[0].configuration.fromFile {
		c.replaced[s.Ref] = earlier
	}
	s.meta.CreationTimestamp, s.meta.ManagedFields = decoded.CreationTimestamp, decoded.ManagedFields
	c.webhooks[s.Ref] = nil
	for i, w := range decoded.Webhooks {
		at := field.NewPath("webhooks").Index(i)
		w.FailurePolicy = cmp.Or(w.FailurePolicy, new(admissionv1.Fail))
		w.TimeoutSeconds = cmp.Or(w.TimeoutSeconds, new(int32(defaultTimeoutSeconds)))
		problems = append(problems, validateWebhook(&w, at)...)
		c.webhooks[s.Ref] = append(c.webhooks[s.Ref], &webhook{MutatingWebhook: w, Place: s.locate(at.String()), configuration: s.object})
	}
	if len(problems) > 0 {
		return InvalidError(problems)
	}
	return nil
}

// validateWebhook refuses what the API server would, where a guess could change the verdict.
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
