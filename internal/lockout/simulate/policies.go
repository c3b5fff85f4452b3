package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// boundPolicy is a fail-closed admission policy that takes parameters, with one of its bindings. If the parameters
// cannot be found, the policy denies every request that it matches, even if the binding only warns.
type boundPolicy struct {
	policy        *model.AdmissionPolicy
	binding       *model.PolicyBinding
	parameterKind schema.GroupVersionKind
}

func boundPolicies(c *model.Cluster) (bound []boundPolicy) {
	for _, b := range model.Sorted(c.PolicyBindings) {
		p := c.Policies[model.Ref{Kind: strings.TrimSuffix(b.Kind, "Binding"), Name: b.Spec.PolicyName}]
		if p != nil && p.Spec.ParamKind != nil && p.Spec.MatchConstraints != nil &&
			ptr.Deref(p.Spec.FailurePolicy, admissionv1.Fail) == admissionv1.Fail {
			bound = append(bound, boundPolicy{p, b, schema.FromAPIVersionAndKind(p.Spec.ParamKind.APIVersion, p.Spec.ParamKind.Kind)})
		}
	}
	return bound
}

// denial says why p denies w. It is empty if p does not.
func (g *Graph) denial(p boundPolicy, w *Write) string {
	constraints, kind := p.policy.Spec.MatchConstraints, p.parameterKind
	if len(constraints.ResourceRules) == 0 || !g.matchesResources(constraints, w) || !g.matchesResources(p.binding.Spec.MatchResources, w) {
		return ""
	}
	if !servesKind(g.cluster, kind) {
		return fmt.Sprintf("its parameters are of the kind %s, which is not installed", kind.Kind)
	}
	ref := p.binding.Spec.ParamRef
	if ref == nil || ptr.Deref(ref.ParameterNotFoundAction, admissionv1.DenyAction) == admissionv1.AllowAction {
		return ""
	}
	namespace, selector := cmp.Or(ref.Namespace, w.GetNamespace()), model.ParseSelector(ref.Selector)
	for _, o := range g.cluster.Objects[kind.GroupKind()] {
		// A manifest does not say whether a custom kind is namespaced.
		anywhere := o.Namespace == "" || o.FromFile() && ref.Namespace == "" && !scheme.Scheme.Recognizes(kind)
		if (anywhere || o.Namespace == namespace) && (ref.Name == "" || o.Name == ref.Name) && selector.Matches(labels.Set(o.Labels)) {
			return ""
		}
	}
	return fmt.Sprintf("its parameter, %s, does not exist",
		model.Ref{Kind: kind.Kind, Namespace: namespace, Name: cmp.Or(ref.Name, selector.String())})
}

func (g *Graph) matchesResources(match *admissionv1.MatchResources, w *Write) bool {
	if match == nil {
		return true
	}
	matches := func(rule admissionv1.NamedRuleWithOperations) bool {
		return matchesRule(rule.RuleWithOperations, w) && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, w.GetName()))
	}
	s := parseSelectors(match.NamespaceSelector, match.ObjectSelector)
	return (len(match.ResourceRules) == 0 || slices.ContainsFunc(match.ResourceRules, matches)) &&
		!slices.ContainsFunc(match.ExcludeResourceRules, matches) && s.matchNamespace(g.namespaces, w) && s.matchObject(w)
}

func servesKind(c *model.Cluster, kind schema.GroupVersionKind) bool {
	if scheme.Scheme.Recognizes(kind) || c.ServedKinds[kind.GroupKind()] || len(c.Objects[kind.GroupKind()]) > 0 {
		return true
	}
	for _, e := range c.Extensions {
		if e.APIGroup == kind.Group && e.ResourceKind == kind.Kind {
			return true
		}
	}
	return false
}
