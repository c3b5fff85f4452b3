package harness

import (
	"encoding/json"
	"net/http"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
)

// PodWebhook is somebody else's webhook. It lets judge edit or refuse each pod, and admits other kinds.
func PodWebhook(judge func(*corev1.Pod) error, warnings ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, Warnings: warnings}
		if doc, err := podjson.Decode(review.Request.Object.Raw); err == nil && review.Request.Kind.Kind == "Pod" {
			edited := doc.Pod.DeepCopy()
			if err = judge(edited); err == nil {
				review.Response.Patch, err = doc.Patch(edited)
			}
			if err != nil {
				review.Response.Allowed, review.Response.Result = false, &metav1.Status{Message: err.Error()}
			} else if review.Response.Patch != nil {
				review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
			}
		}
		_ = json.NewEncoder(w).Encode(review)
	}
}

// OnNewPods registers a webhook for the namespaces whose label "test" has this value.
func OnNewPods(test string, config registrationv1.WebhookClientConfig) registrationv1.MutatingWebhook {
	return registrationv1.MutatingWebhook{
		Name:                    "test.example.com",
		ClientConfig:            config,
		AdmissionReviewVersions: []string{"v1"},
		SideEffects:             new(registrationv1.SideEffectClassNone),
		NamespaceSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{"test": test}},
		Rules: []registrationv1.RuleWithOperations{{
			Operations: []registrationv1.OperationType{registrationv1.Create},
			Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}
}
