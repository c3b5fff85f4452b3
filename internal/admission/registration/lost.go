package registration

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/kube/crds"
)

const (
	// lostAnnotation is on the validating configuration while its entries are for policies that were deleted with their CRD.
	lostAnnotation = "narthex.dev/policies-lost"
	lostMessage    = "the PodPolicies were deleted with their CRD; an administrator must apply them again"
)

// PoliciesLost reports whether the entries are for policies that were deleted with their CRD.
func (c Configurations) PoliciesLost() bool {
	return metav1.HasAnnotation(c.Validating.ObjectMeta, lostAnnotation)
}

// SetPoliciesLost records what PoliciesLost returns, for replicas that start later and for "narthex status".
func (c Configurations) SetPoliciesLost(ctx context.Context, writer client.Writer, lost bool) error {
	if lost == c.PoliciesLost() {
		return nil
	}
	updated := c.Validating.DeepCopy()
	if lost {
		metav1.SetMetaDataAnnotation(&updated.ObjectMeta, lostAnnotation, "true")
	} else {
		delete(updated.Annotations, lostAnnotation)
	}
	return writer.Update(ctx, updated)
}

// Placeholders is for a replica that finds no PodPolicy at its start. If they were deleted with their CRD,
// it returns policies that refuse every pod that the lost ones covered. live must not read from a cache.
func Placeholders(ctx context.Context, live client.Reader) ([]*unstructured.Unstructured, error) {
	current, err := Read(ctx, live)
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	if !current.PoliciesLost() {
		if err := crds.PodPolicies.Check(ctx, live); !errors.Is(err, crds.ErrMissing) {
			return nil, err
		}
	}
	return current.placeholders()
}

func (c Configurations) placeholders() ([]*unstructured.Unstructured, error) {
	settings, err := json.Marshal(map[string]string{"expression": "false", "message": lostMessage})
	if err != nil {
		return nil, err
	}
	var placeholders []*unstructured.Unstructured
	for _, w := range c.Validating.Webhooks {
		// The entries for updates cover the compiled policies too.
		forUpdates := len(w.Rules) > 0 && slices.Contains(w.Rules[0].Operations, admissionv1.Update)
		if !forUpdates || !strings.HasSuffix(w.Name, ".validate.narthex.dev") {
			continue
		}
		placeholder := store.NewObject()
		placeholder.SetName(fmt.Sprint("lost-policies-", len(placeholders)))
		placeholder.Object["spec"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&v1alpha1.PodPolicySpec{
			Match: v1alpha1.Match{NamespaceSelector: w.NamespaceSelector, PodSelector: w.ObjectSelector},
			Steps: []v1alpha1.Step{{Uses: "require", With: &runtime.RawExtension{Raw: settings}}},
		})
		if err != nil {
			return nil, err
		}
		placeholders = append(placeholders, placeholder)
	}
	return placeholders, nil
}
