package webhook

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/policy"
)

// reviewPolicy refuses a PodPolicy that does not load, and warns of contradictions.
func (h *Handler) reviewPolicy(ctx context.Context, chain *policy.Chain, req *request) (*admissionv1.AdmissionResponse, error) {
	var object struct {
		Spec jsontext.Value `json:"spec"`
	}
	if err := json.Unmarshal(req.Object, &object); err != nil {
		return nil, fmt.Errorf("decoding the PodPolicy: %w", err)
	}
	loaded := h.Catalog.Load(req.Name, object.Spec)
	problems, warnings := loaded.Problems, []string(nil)
	if len(problems) == 0 {
		problems, warnings = chain.ValidatePolicy(ctx, loaded)
	}
	if ctx.Err() != nil {
		return nil, fmt.Errorf("comparing the PodPolicy with the others: %w", ctx.Err())
	}
	if len(problems) > 0 {
		status := apierrors.NewInvalid(v1alpha1.GroupVersion.WithKind(v1alpha1.PodPolicyKind).GroupKind(), req.Name, problems).Status()
		return &admissionv1.AdmissionResponse{Result: &status}, nil
	}
	return &admissionv1.AdmissionResponse{Allowed: true, Warnings: warnings}, nil
}
