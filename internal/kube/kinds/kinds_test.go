package kinds

import (
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestSchemeKnowsKubernetesAndNarthex(t *testing.T) {
	scheme := Scheme()
	for kind, apiVersion := range map[string]string{
		"Pod": "v1", "Lease": "coordination.k8s.io/v1", "ValidatingAdmissionPolicy": "admissionregistration.k8s.io/v1",
		"PodPolicy": "narthex.dev/v1alpha1", "Tenant": "narthex.dev/v1alpha1", "VMPool": "narthex.dev/v1alpha1", "PodVM": "narthex.dev/v1alpha1",
	} {
		for _, kind := range []string{kind, kind + "List"} {
			if !scheme.Recognizes(schema.FromAPIVersionAndKind(apiVersion, kind)) {
				t.Errorf("%s %s is unknown", apiVersion, kind)
			}
		}
	}
}
