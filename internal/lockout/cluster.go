// Package lockout works out whether a cluster restarts after losing nodes, or
// whether its webhooks keep each other's pods from starting. It does no I/O.
package lockout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	admissioncel "k8s.io/apiserver/pkg/admission/plugin/cel"
)

// Ref names an object, or a part of the cluster that has no object.
type Ref struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return strings.TrimSpace(r.Kind + " " + r.Name)
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Place is where something is written. It is empty for what came from a cluster.
type Place struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p Place) String() string {
	if p.File == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Subject is a Ref with its Place.
type Subject struct {
	Ref
	Place
}

func (s Subject) String() string { return s.Ref.String() }

type object struct {
	Subject
	kind schema.GroupKind
	meta metav1.ObjectMeta
	// fromFile is false for an object that is known to be in the cluster.
	fromFile bool
	// secretName is the Secret that a custom resource asks its controller to make.
	secretName string
}

type workload struct {
	object
	replicas int32
	template corev1.PodTemplateSpec
	// serviceName and claims are a StatefulSet's.
	serviceName string
	claims      []string
	// rollingOut is set while pods of an earlier template may still be made.
	rollingOut bool
}

type existingPod struct {
	*object
	nodeName      string
	static, ready bool
}

type service struct {
	object
	spec corev1.ServiceSpec
}

type webhook struct {
	admissionv1.MutatingWebhook // a validating one has the same fields, less one
	Place
	configuration *object
}

func (w *webhook) mutating() bool { return w.configuration.Kind == "MutatingWebhookConfiguration" }

// extension is an API that a Service serves or converts.
type extension struct {
	object
	group, version string
	// kindName and plural are empty for an aggregated API.
	kindName, plural string
	service          *admissionv1.ServiceReference
}

type admissionPolicy struct {
	object
	spec admissionv1.ValidatingAdmissionPolicySpec // a mutating one has the same fields that matter
}

type policyBinding struct {
	object
	spec admissionv1.ValidatingAdmissionPolicyBindingSpec
}

type role struct {
	object
	rules      []rbacv1.PolicyRule
	aggregates []metav1.LabelSelector
}

type roleBinding struct {
	role     Ref
	subjects []rbacv1.Subject
	// namespace is empty for a ClusterRoleBinding.
	namespace string
}

// Cluster is the objects that bear on a restart. An object replaces any earlier
// one of its name, so files can be laid over a live cluster.
type Cluster struct {
	// Unreadable lists the resources that the cluster would not show, each with its error.
	Unreadable []string
	// ServedKinds is what a live API server serves.
	ServedKinds map[schema.GroupKind]bool

	objects    map[schema.GroupKind]map[Ref]*object
	workloads  map[Ref]*workload
	pods       map[Ref]*existingPod
	nodes      map[Ref]*corev1.Node
	services   map[Ref]*service
	webhooks   map[Ref][]*webhook
	extensions map[Ref]*extension
	policies   map[Ref]*admissionPolicy
	bindings   map[Ref]*policyBinding
	roles      map[Ref]*role
	grants     map[Ref]*roleBinding
	budgets    map[Ref]*policyv1.PodDisruptionBudget
	accounts   map[Ref]*corev1.ServiceAccount
	priorities map[Ref]*schedulingv1.PriorityClass
	runtimes   map[Ref]*nodev1.RuntimeClass
	// limitRanges is by namespace.
	limitRanges map[string]map[Ref]*corev1.LimitRange
	// replaced holds the cluster's own version of each configuration that a file replaces.
	replaced map[Ref][]*webhook
	compiled map[string]admissioncel.CompilationResult
}

// NewCluster returns an empty cluster.
func NewCluster() *Cluster {
	return &Cluster{
		ServedKinds: map[schema.GroupKind]bool{},
		objects:     map[schema.GroupKind]map[Ref]*object{},
		workloads:   map[Ref]*workload{},
		pods:        map[Ref]*existingPod{},
		nodes:       map[Ref]*corev1.Node{},
		services:    map[Ref]*service{},
		webhooks:    map[Ref][]*webhook{},
		extensions:  map[Ref]*extension{},
		policies:    map[Ref]*admissionPolicy{},
		bindings:    map[Ref]*policyBinding{},
		roles:       map[Ref]*role{},
		grants:      map[Ref]*roleBinding{},
		budgets:     map[Ref]*policyv1.PodDisruptionBudget{},
		accounts:    map[Ref]*corev1.ServiceAccount{},
		priorities:  map[Ref]*schedulingv1.PriorityClass{},
		runtimes:    map[Ref]*nodev1.RuntimeClass{},
		limitRanges: map[string]map[Ref]*corev1.LimitRange{},
		replaced:    map[Ref][]*webhook{},
		compiled:    map[string]admissioncel.CompilationResult{},
	}
}

// ParameterKinds lists the kinds that admission policies take their parameters from.
func (c *Cluster) ParameterKinds() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for _, p := range inOrder(c.policies) {
		if k := p.spec.ParamKind; k != nil && !slices.Contains(kinds, schema.FromAPIVersionAndKind(k.APIVersion, k.Kind)) {
			kinds = append(kinds, schema.FromAPIVersionAndKind(k.APIVersion, k.Kind))
		}
	}
	return kinds
}

func compareRefs(a, b Ref) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
}

// inOrder makes reports the same whatever the order of the input.
func inOrder[T any](byRef map[Ref]T) []T {
	values := make([]T, 0, len(byRef))
	for _, ref := range slices.SortedFunc(maps.Keys(byRef), compareRefs) {
		values = append(values, byRef[ref])
	}
	return values
}
