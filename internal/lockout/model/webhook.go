package model

import (
	"cmp"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	certutil "k8s.io/client-go/util/cert"
)

// WebhookConfiguration is the metadata of a mutating or a validating webhook configuration.
type WebhookConfiguration struct {
	*Object
	Created       time.Time
	Owners        []metav1.OwnerReference
	ManagedFields []metav1.ManagedFieldsEntry
}

// Webhook is one entry of a configuration. FailurePolicy and TimeoutSeconds are never nil.
type Webhook struct {
	admissionv1.MutatingWebhook // a validating webhook has the same fields, except ReinvocationPolicy
	Position                    Position
	Configuration               *WebhookConfiguration
}

// Subject names the webhook in reports and assumptions.
func (w *Webhook) Subject() Subject { return Subject{Ref{Kind: "webhook", Name: w.Name}, w.Position} }

// Mutating reports whether w is a mutating webhook.
func (w *Webhook) Mutating() bool { return w.Configuration.Kind == "MutatingWebhookConfiguration" }

// FailsClosed reports whether a request is refused when w does not answer.
func (w *Webhook) FailsClosed() bool { return *w.FailurePolicy == admissionv1.Fail }

// CAExpiry returns when the last certificate in w's CA bundle expires, if the bundle has any.
func (w *Webhook) CAExpiry() (last time.Time, known bool) {
	certificates, _ := certutil.ParseCertsPEM(w.ClientConfig.CABundle) // charts often ship a placeholder
	for _, certificate := range certificates {
		if certificate.NotAfter.After(last) {
			last = certificate.NotAfter
		}
	}
	return last, len(certificates) > 0
}

// ParseSelector parses a label selector. A nil or invalid one selects everything, which is the cautious reading.
func ParseSelector(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(selector, &metav1.LabelSelector{}))
	if err != nil {
		return labels.Everything()
	}
	return parsed
}
