package compile

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/kube/scope"
	"github.com/narthex-dev/narthex/plugin"
)

// Name is the name of every compiled object.
const Name = "narthex"

// WebhookPods selects the new pods that the compiled policies skip. The webhook is called for those pods anyway, and
// runs the whole chain on them. If both ran part of it, each would refuse the other's overrides.
type WebhookPods struct {
	Scopes []scope.Scope
	// Classes are runtime classes. The compiled mutation may set a pod's class, so only the validation skips pods by class.
	Classes []string
}

// Objects are the compiled policies and their bindings. A pair is nil if it has nothing to do.
// The mutating pair differs between v1 and v1beta1 only in its apiVersion.
type Objects struct {
	Mutating          *admissionv1.MutatingAdmissionPolicy
	MutatingBinding   *admissionv1.MutatingAdmissionPolicyBinding
	Validating        *admissionv1.ValidatingAdmissionPolicy
	ValidatingBinding *admissionv1.ValidatingAdmissionPolicyBinding
}

// The API server drops a message of more than 5 KiB.
const message = `[variables.failures.join("; ")].map(text, size(text) > 4000 ? text.substring(0, 4000) + "..." : text)[0]`

// Objects builds the policies. It sets every default explicitly, so that they compare equal to what the API server stores.
func (s *Split) Objects(webhookPods WebhookPods) (o Objects, err error) {
	var scopes []scope.Scope
	for _, p := range s.inServer {
		scopes = append(scopes, scope.OnHost(p.Scope))
	}
	cover := scope.Cover(scopes, 1)
	if len(cover) == 0 {
		return o, nil
	}
	chain, err := s.translate(s.inServer, cover[0], webhookPods.Scopes)
	if err != nil {
		return o, err
	}
	named := metav1.ObjectMeta{Name: Name}
	kind := func(version, kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: admissionv1.GroupName + "/" + version, Kind: kind}
	}
	if len(webhookPods.Classes) > 0 {
		chain.failures = `object.spec.?runtimeClassName.orValue("") in ` + plugin.Literal(webhookPods.Classes) +
			" ? [] : " + chain.failures
	}
	o.Validating = &admissionv1.ValidatingAdmissionPolicy{
		TypeMeta: kind("v1", "ValidatingAdmissionPolicy"), ObjectMeta: named, Spec: admissionv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: newPods(cover[0]), FailurePolicy: new(admissionv1.Fail),
			Variables: append(chain.variables.usedBy(chain.failures+" "+chain.exempted),
				admissionv1.Variable{Name: "failures", Expression: "dyn(" + chain.failures + ")"}),
			Validations: []admissionv1.Validation{{
				Expression:        "size(variables.failures) == 0",
				MessageExpression: message,
				Message:           "a PodPolicy refuses the pod",
				Reason:            new(metav1.StatusReasonForbidden),
			}},
		},
	}
	if chain.exempted != none {
		o.Validating.Spec.AuditAnnotations = []admissionv1.AuditAnnotation{{
			Key: "exempted", ValueExpression: "dyn(" + chain.exempted + `).join(",")`,
		}}
	}
	o.ValidatingBinding = &admissionv1.ValidatingAdmissionPolicyBinding{
		TypeMeta: kind("v1", "ValidatingAdmissionPolicyBinding"), ObjectMeta: named,
		Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
			PolicyName: Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
		},
	}
	if chain.patch == "" {
		return o, nil
	}
	// Reinvocation doubles the cost. Without it, a pod whose forced field another webhook changes is refused instead of corrected.
	reinvocation := admissionv1.NeverReinvocationPolicy
	if chain.needsReinvocation ||
		slices.ContainsFunc(slices.Concat(scopes, webhookPods.Scopes), func(s scope.Scope) bool { return s.Reads(scope.Pod) }) {
		reinvocation = admissionv1.IfNeededReinvocationPolicy
	}
	o.Mutating = &admissionv1.MutatingAdmissionPolicy{
		TypeMeta:   kind(s.target.MutatingVersion, "MutatingAdmissionPolicy"),
		ObjectMeta: named,
		Spec: admissionv1.MutatingAdmissionPolicySpec{
			MatchConstraints: newPods(cover[0]), FailurePolicy: new(admissionv1.Fail), ReinvocationPolicy: reinvocation,
			Variables: chain.variables.usedBy(chain.patch),
			Mutations: []admissionv1.Mutation{{
				PatchType: admissionv1.PatchTypeJSONPatch, JSONPatch: &admissionv1.JSONPatch{Expression: chain.patch},
			}},
		},
	}
	o.MutatingBinding = &admissionv1.MutatingAdmissionPolicyBinding{
		TypeMeta: kind(s.target.MutatingVersion, "MutatingAdmissionPolicyBinding"), ObjectMeta: named,
		Spec: admissionv1.MutatingAdmissionPolicyBindingSpec{PolicyName: Name},
	}
	return o, nil
}

// All returns the objects that are not nil, with the validating pair first.
func (o Objects) All() []metav1.Object {
	all := []metav1.Object{o.Validating, o.ValidatingBinding, o.Mutating, o.MutatingBinding}
	switch {
	case o.Validating == nil:
		return nil
	case o.Mutating == nil:
		return slices.Clip(all[:2])
	default:
		return all
	}
}

func newPods(in scope.Scope) *admissionv1.MatchResources {
	return &admissionv1.MatchResources{
		NamespaceSelector: in.Selector(scope.Namespace), ObjectSelector: in.Selector(scope.Pod), MatchPolicy: new(admissionv1.Equivalent),
		ResourceRules: []admissionv1.NamedRuleWithOperations{{RuleWithOperations: admissionv1.RuleWithOperations{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule: admissionv1.Rule{
				APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}, Scope: new(admissionv1.NamespacedScope),
			},
		}}},
	}
}
