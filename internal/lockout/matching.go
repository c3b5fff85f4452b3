package lockout

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/namespace"
	objectpredicate "k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/object"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/cel/environment"
)

// Every decision in this file is made by the API server's own code. matchPolicy
// plays no part, since each resource that a restart writes has one served version.

var conditionCompiler = sync.OnceValue(func() admissioncel.Compiler {
	return admissioncel.NewCompiler(environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion()))
})

// compile remembers its work, since one seal may be on many webhooks, and a cure tries many graphs.
func (c *Cluster) compile(w *webhook) matchconditions.Matcher {
	results := make([]admissioncel.CompilationResult, len(w.MatchConditions))
	for i, condition := range w.MatchConditions {
		if _, known := c.compiled[condition.Expression]; !known {
			c.compiled[condition.Expression] = conditionCompiler().CompileCELExpression(
				(*matchconditions.MatchCondition)(&condition), admissioncel.OptionalVariableDeclarations{HasAuthorizer: true},
				environment.StoredExpressions)
		}
		results[i] = c.compiled[condition.Expression]
	}
	return matchconditions.NewMatcher(admissioncel.NewCondition(results), w.FailurePolicy, "webhook", "lockout", w.Name)
}

// selectors is a pair of parsed selectors, in the form that the library asks for.
type selectors struct{ namespace, object labels.Selector }

func parseSelectors(namespace, object *metav1.LabelSelector) selectors {
	parse := func(selector *metav1.LabelSelector) labels.Selector {
		parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(selector, &metav1.LabelSelector{}))
		if err != nil {
			return labels.Everything() // the cautious reading
		}
		return parsed
	}
	return selectors{parse(namespace), parse(object)}
}

func (s selectors) GetParsedNamespaceSelector() (labels.Selector, error) { return s.namespace, nil }
func (s selectors) GetParsedObjectSelector() (labels.Selector, error)    { return s.object, nil }

// namespaces finds any namespace: one that has no object has just its name label.
type namespaces struct {
	cluster *Cluster
	seen    map[string]*corev1.Namespace
}

func (n namespaces) List(labels.Selector) ([]*corev1.Namespace, error) {
	return slices.Collect(maps.Values(n.seen)), nil
}

func (n namespaces) Get(name string) (*corev1.Namespace, error) {
	if n.seen[name] == nil {
		var given labels.Set
		if o := n.cluster.namespace(name); o != nil {
			given = o.meta.Labels
		}
		n.seen[name] = &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Merge(given, labels.Set{corev1.LabelMetadataName: name})},
		}
	}
	return n.seen[name], nil
}

func (c *Cluster) namespace(name string) *object {
	return c.objects[schema.GroupKind{Kind: "Namespace"}][Ref{Kind: "Namespace", Name: name}]
}

// selectsNamespace has no error to report, since every selector parsed and every namespace is found.
func (n namespaces) selectsNamespace(s selectors, w *write) bool {
	selected, _ := (&namespace.Matcher{NamespaceLister: n}).MatchNamespaceSelector(s, w)
	return selected
}

func selectsObject(s selectors, w *write) bool {
	selected, _ := (&objectpredicate.Matcher{}).MatchObjectSelector(s, w)
	return selected
}

func matchesRule(rule admissionv1.RuleWithOperations, w *write) bool {
	rule.Scope = cmp.Or(rule.Scope, &allScopes)
	return (&rules.Matcher{Rule: rule, Attr: w}).Matches()
}

var allScopes = admissionv1.AllScopes

// gate is a webhook, ready to be matched.
type gate struct {
	*webhook
	selectors selectors
	// backend is what must be up for the webhook to answer.
	backend    *part
	conditions matchconditions.Matcher
}

// hit is a webhook that a write goes to.
type hit struct {
	*gate
	rule int
	// maybe is set if that depends on who may do what, which is not simulated.
	maybe bool
	// refusal is an error in a match condition. It refuses the write, up or down.
	refusal error
}

// matcher finds the webhooks that a write goes to.
type matcher struct {
	namespaces namespaces
	gates      []*gate
	// candidates is shared by all the writes of one shape, and must not be changed.
	candidates map[shape][]hit
}

// shape is all that rules and namespace selectors see of a write.
type shape struct {
	resource               schema.GroupVersionResource
	subresource, namespace string
	operation              admission.Operation
}

func newMatcher(n namespaces, gates []*gate) *matcher {
	return &matcher{namespaces: n, gates: gates, candidates: map[shape][]hit{}}
}

func (m *matcher) candidatesFor(w *write) []hit {
	key := shape{w.GetResource(), w.GetSubresource(), w.GetNamespace(), w.GetOperation()}
	hits, known := m.candidates[key]
	if !known {
		for _, g := range m.gates {
			rule := slices.IndexFunc(g.Rules, func(r admissionv1.RuleWithOperations) bool { return matchesRule(r, w) })
			if rule >= 0 && m.namespaces.selectsNamespace(g.selectors, w) {
				hits = append(hits, hit{gate: g, rule: rule})
			}
		}
		m.candidates[key] = hits
	}
	return hits
}

func (m *matcher) hits(w *write) []hit {
	candidates := m.candidatesFor(w)
	if !slices.ContainsFunc(candidates, func(h hit) bool { return !h.selectors.object.Empty() || len(h.MatchConditions) > 0 }) {
		return candidates
	}
	var hits []hit
	byPhase := map[bool]*admission.VersionedAttributes{}
	for _, h := range candidates {
		if !selectsObject(h.selectors, w) {
			continue
		}
		if len(h.MatchConditions) > 0 && byPhase[h.mutating()] == nil {
			byPhase[h.mutating()] = w.versioned(!h.mutating())
		}
		if len(h.MatchConditions) > 0 && h.conditions == nil {
			h.conditions = m.namespaces.cluster.compile(h.webhook)
		}
		if len(h.MatchConditions) == 0 || h.meetsConditions(byPhase[h.mutating()]) {
			hits = append(hits, h)
		}
	}
	return hits
}

func (w *write) versioned(validating bool) *admission.VersionedAttributes {
	attributes, object := w.Attributes, w.GetObject()
	if pod, ok := object.(*corev1.Pod); ok && validating && w.GetOperation() == admission.Create {
		stamped := *pod
		stamped.Name = finalName(pod)
		stamped.UID = "uid"
		stamped.CreationTimestamp = metav1.Now()
		stamped.Generation = 1
		object = &stamped
		attributes = podTarget.write(admission.Create, &stamped, w.GetUserInfo().GetName(), "").Attributes
	}
	return &admission.VersionedAttributes{
		Attributes: attributes, VersionedKind: w.GetKind(),
		VersionedObject: admission.NewLazyObject(object), VersionedOldObject: admission.NewLazyObject(w.GetOldObject()),
	}
}

// meetsConditions reports whether the webhook may be called or refuse, and fills in which.
func (h *hit) meetsConditions(attributes *admission.VersionedAttributes) bool {
	result := h.conditions.Match(context.Background(), attributes, nil, authorizer.AuthorizerFunc(
		func(context.Context, authorizer.Attributes) (authorizer.Decision, string, error) {
			h.maybe = true
			return authorizer.DecisionNoOpinion, "", nil
		}))
	h.refusal = result.Error
	return result.Matches || h.maybe || h.refusal != nil
}
