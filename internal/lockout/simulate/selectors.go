package simulate

import (
	"cmp"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/namespace"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/object"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// This file adapts the API server's own code for rules and selectors. It ignores matchPolicy, because each resource
// that a restart writes has only one served version.

// selectors is a parsed namespace selector and object selector.
type selectors struct{ namespace, object labels.Selector }

func parseSelectors(namespace, object *metav1.LabelSelector) selectors {
	return selectors{model.ParseSelector(namespace), model.ParseSelector(object)}
}

func (s selectors) GetParsedNamespaceSelector() (labels.Selector, error) { return s.namespace, nil }
func (s selectors) GetParsedObjectSelector() (labels.Selector, error)    { return s.object, nil }

// matchNamespace cannot fail, since the selector is already parsed and the lister finds every namespace.
func (s selectors) matchNamespace(lister *namespaces, w *Write) bool {
	matches, _ := (&namespace.Matcher{NamespaceLister: lister}).MatchNamespaceSelector(s, w)
	return matches
}

func (s selectors) matchObject(w *Write) bool {
	matches, _ := (&object.Matcher{}).MatchObjectSelector(s, w)
	return matches
}

var allScopes = admissionv1.AllScopes

func matchesRule(rule admissionv1.RuleWithOperations, w *Write) bool {
	rule.Scope = cmp.Or(rule.Scope, &allScopes)
	return (&rules.Matcher{Rule: rule, Attr: w}).Matches()
}

// namespaces is a namespace lister that finds every name. A namespace that is not in the input has only its name label.
type namespaces struct {
	cluster   *model.Cluster
	requested map[string]*corev1.Namespace
}

func newNamespaces(c *model.Cluster) *namespaces {
	return &namespaces{cluster: c, requested: map[string]*corev1.Namespace{}}
}

func (n *namespaces) List(labels.Selector) ([]*corev1.Namespace, error) {
	return slices.Collect(maps.Values(n.requested)), nil
}

func (n *namespaces) Get(name string) (*corev1.Namespace, error) {
	if n.requested[name] == nil {
		var given labels.Set
		if o := n.cluster.Namespace(name); o != nil {
			given = o.Labels
		}
		n.requested[name] = &corev1.Namespace{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels.Merge(given, labels.Set{corev1.LabelMetadataName: name})},
		}
	}
	return n.requested[name], nil
}
