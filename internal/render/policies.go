package render

import (
	"context"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/typedjson"
)

// TestKind is the kind of a case for "narthex test", which may lie beside its policy.
const TestKind = "PodPolicyTest"

// LoadChain loads the PodPolicies among objects and reports every mistake in
// them. It ignores VMPools, tests, and objects of other API groups.
func LoadChain(ctx context.Context, catalog *policy.Catalog, objects []*manifest.Object) (*policy.Chain, error) {
	var policies []*policy.Policy
	var errs []error
	sources := map[string]*manifest.Object{}
	for _, o := range objects {
		if o.Kind == v1alpha1.VMPoolKind || o.Kind == TestKind || o.Kind != v1alpha1.PodPolicyKind && o.GroupKind().Group != v1alpha1.GroupVersion.Group {
			continue
		}
		p, err := loadPolicy(catalog, o)
		switch first, repeated := sources[o.Name]; {
		case err != nil:
			errs = append(errs, err)
		case repeated:
			errs = append(errs, o.Position("metadata.name").Errorf("%s is already defined at %s", o, first.Position("")))
		default:
			policies, sources[o.Name] = append(policies, p), o
		}
	}
	chain := policy.NewChain(policies)
	for _, p := range chain.Policies() {
		errs = append(errs, sources[p.Name].FieldErrors(chain.SelectorWrites(ctx, p)))
	}
	return chain, errors.Join(errs...)
}

func loadPolicy(catalog *policy.Catalog, o *manifest.Object) (*policy.Policy, error) {
	if o.Kind != v1alpha1.PodPolicyKind {
		return nil, o.Position("kind").Errorf("unknown kind %q%s", o.Kind, typedjson.Suggest(o.Kind, []string{v1alpha1.PodPolicyKind, v1alpha1.VMPoolKind}))
	}
	if o.APIVersion != v1alpha1.GroupVersion.String() {
		return nil, o.Position("apiVersion").Errorf("%s: unknown apiVersion %q; expected %s", o, o.APIVersion, v1alpha1.GroupVersion)
	}
	data, err := o.JSON()
	if err != nil {
		return nil, err
	}
	var envelope struct {
		metav1.TypeMeta
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     json.RawMessage   `json:"spec"`
		Status   json.RawMessage   `json:"status"`
	}
	if problems := typedjson.Decode(data, &envelope, nil); len(problems) > 0 {
		return nil, o.FieldErrors(problems)
	}
	if envelope.Spec == nil {
		return nil, o.Missing("spec")
	}
	p := catalog.Load(envelope.Metadata.Name, envelope.Spec)
	problems := p.Problems
	if len(validation.IsDNS1123Subdomain(p.Name)) > 0 {
		problems = append(problems, field.Invalid(field.NewPath("metadata", "name"), p.Name, "must be a lower-case DNS name"))
	}
	return p, o.FieldErrors(problems)
}
