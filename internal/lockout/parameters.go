package lockout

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
)

// boundPolicy is a fail-closed admission policy with parameters. If they cannot be
// found it denies what it matches, even when its binding only warns.
type boundPolicy struct {
	policy  *admissionPolicy
	binding *policyBinding
	kind    schema.GroupVersionKind
}

func (c *Cluster) boundPolicies() []boundPolicy {
	var bound []boundPolicy
	for _, b := range inOrder(c.bindings) {
		p := c.policies[Ref{Kind: strings.TrimSuffix(b.Kind, "Binding"), Name: b.spec.PolicyName}]
		if p != nil && p.spec.ParamKind != nil && p.spec.MatchConstraints != nil &&
			ptr.Deref(p.spec.FailurePolicy, admissionv1.Fail) == admissionv1.Fail {
			bound = append(bound, boundPolicy{
				policy: p, binding: b, kind: schema.FromAPIVersionAndKind(p.spec.ParamKind.APIVersion, p.spec.ParamKind.Kind),
			})
		}
	}
	return bound
}

// denial says why b denies w, or is empty.
func (n namespaces) denial(b boundPolicy, w *write) string {
	if len(b.policy.spec.MatchConstraints.ResourceRules) == 0 || !n.matchesResources(b.policy.spec.MatchConstraints, w) ||
		!n.matchesResources(b.binding.spec.MatchResources, w) {
		return ""
	}
	if !n.cluster.serves(b.kind) {
		return fmt.Sprintf("its parameters are of the kind %s, which is not installed", b.kind.Kind)
	}
	ref := b.binding.spec.ParamRef
	if ref == nil || ptr.Deref(ref.ParameterNotFoundAction, admissionv1.DenyAction) == admissionv1.AllowAction {
		return ""
	}
	namespace, selector := cmp.Or(ref.Namespace, w.GetNamespace()), parseSelectors(nil, ref.Selector).object
	for _, o := range n.cluster.objects[b.kind.GroupKind()] {
		// A file does not say whether a custom kind has namespaces.
		anywhere := o.Namespace == "" || o.fromFile && ref.Namespace == "" && !scheme.Scheme.Recognizes(b.kind)
		if (anywhere || o.Namespace == namespace) && (ref.Name == "" || o.Name == ref.Name) && selector.Matches(labels.Set(o.meta.Labels)) {
			return ""
		}
	}
	return fmt.Sprintf("its parameter, %s, does not exist",
		Ref{Kind: b.kind.Kind, Namespace: namespace, Name: cmp.Or(ref.Name, selector.String())})
}

func (n namespaces) matchesResources(match *admissionv1.MatchResources, w *write) bool {
	if match == nil {
		return true
	}
	names := func(rule admissionv1.NamedRuleWithOperations) bool {
		return matchesRule(rule.RuleWithOperations, w) && (len(rule.ResourceNames) == 0 || slices.Contains(rule.ResourceNames, w.GetName()))
	}
	selecting := parseSelectors(match.NamespaceSelector, match.ObjectSelector)
	return (len(match.ResourceRules) == 0 || slices.ContainsFunc(match.ResourceRules, names)) &&
		!slices.ContainsFunc(match.ExcludeResourceRules, names) &&
		n.selectsNamespace(selecting, w) && selectsObject(selecting, w)
}

func (c *Cluster) serves(kind schema.GroupVersionKind) bool {
	if scheme.Scheme.Recognizes(kind) || c.ServedKinds[kind.GroupKind()] || len(c.objects[kind.GroupKind()]) > 0 {
		return true
	}
	for _, e := range c.extensions {
		if e.group == kind.Group && e.kindName == kind.Kind {
			return true
		}
	}
	return false
}
