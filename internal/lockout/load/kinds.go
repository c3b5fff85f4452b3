package load

import (
	"cmp"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// reader decodes an object of one kind into the cluster.
type reader func(*model.Cluster, source) error

// readerFor returns nil for a kind of which only the metadata matters.
func readerFor(kind schema.GroupKind) reader {
	switch kind.String() {
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "ReplicationController", "Job.batch", "CronJob.batch":
		return readWorkload
	case "Pod":
		return readPod
	case "ServiceAccount":
		return func(c *model.Cluster, s source) error { return readTyped(c.ServiceAccounts, s) }
	case "LimitRange":
		return readLimitRange
	case "PriorityClass.scheduling.k8s.io":
		return func(c *model.Cluster, s source) error { return readTyped(c.PriorityClasses, s) }
	case "RuntimeClass.node.k8s.io":
		return func(c *model.Cluster, s source) error { return readTyped(c.RuntimeClasses, s) }
	case "Node":
		return readNode
	case "PodDisruptionBudget.policy":
		return func(c *model.Cluster, s source) error { return readTyped(c.DisruptionBudgets, s) }
	case "Service":
		return readService
	case "MutatingWebhookConfiguration.admissionregistration.k8s.io", "ValidatingWebhookConfiguration.admissionregistration.k8s.io":
		return readWebhooks
	case "MutatingAdmissionPolicy.admissionregistration.k8s.io", "ValidatingAdmissionPolicy.admissionregistration.k8s.io":
		return readPolicy
	case "MutatingAdmissionPolicyBinding.admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io":
		return readPolicyBinding
	case "CustomResourceDefinition.apiextensions.k8s.io", "APIService.apiregistration.k8s.io":
		return readExtension
	case "Role.rbac.authorization.k8s.io", "ClusterRole.rbac.authorization.k8s.io":
		return readRole
	case "RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io":
		return readRoleBinding
	default:
		return nil
	}
}

// readTyped keeps an object in its Kubernetes type, without the two large parts of its metadata.
func readTyped[T any, P interface {
	*T
	metav1.Object
}](into map[model.Ref]*T, s source) error {
	value, err := decode[T](s)
	if err != nil {
		return err
	}
	P(value).SetNamespace(s.Namespace)
	P(value).SetManagedFields(nil)
	P(value).SetAnnotations(nil)
	into[s.Ref] = value
	return nil
}

// readNode leaves out the status, which lists every image on the node.
func readNode(c *model.Cluster, s source) error {
	node, err := decode[struct {
		Spec corev1.NodeSpec `json:"spec"`
	}](s)
	if err != nil {
		return err
	}
	c.Nodes[s.Ref] = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: s.Name, Labels: s.Labels}, Spec: node.Spec}
	return nil
}

func readLimitRange(c *model.Cluster, s source) error {
	if c.LimitRanges[s.Namespace] == nil {
		c.LimitRanges[s.Namespace] = map[model.Ref]*corev1.LimitRange{}
	}
	return readTyped(c.LimitRanges[s.Namespace], s)
}

func readService(c *model.Cluster, s source) error {
	service, err := decode[corev1.Service](s)
	if err != nil {
		return err
	}
	c.Services[s.Ref] = &model.Service{Object: s.Object, Spec: service.Spec}
	return nil
}

func readPolicy(c *model.Cluster, s source) error {
	policy, err := decode[admissionv1.ValidatingAdmissionPolicy](s)
	if err != nil {
		return err
	}
	c.Policies[s.Ref] = &model.AdmissionPolicy{Object: s.Object, Spec: policy.Spec}
	return nil
}

func readPolicyBinding(c *model.Cluster, s source) error {
	binding, err := decode[admissionv1.ValidatingAdmissionPolicyBinding](s)
	if err != nil {
		return err
	}
	c.PolicyBindings[s.Ref] = &model.PolicyBinding{Object: s.Object, Spec: binding.Spec}
	return nil
}

func readExtension(c *model.Cluster, s source) error {
	extension, err := decode[struct {
		Spec struct {
			Group   string                        `json:"group"`
			Version string                        `json:"version"`
			Service *admissionv1.ServiceReference `json:"service"`
			Names   struct {
				Kind   string `json:"kind"`
				Plural string `json:"plural"`
			} `json:"names"`
			Conversion struct {
				Webhook struct {
					ClientConfig admissionv1.WebhookClientConfig `json:"clientConfig"`
				} `json:"webhook"`
			} `json:"conversion"`
		} `json:"spec"`
	}](s)
	if err != nil {
		return err
	}
	spec := extension.Spec
	c.Extensions[s.Ref] = &model.Extension{
		Object: s.Object, APIGroup: spec.Group, APIVersion: spec.Version, ResourceKind: spec.Names.Kind, Resource: spec.Names.Plural,
		Service: cmp.Or(spec.Service, spec.Conversion.Webhook.ClientConfig.Service),
	}
	return nil
}

func readRole(c *model.Cluster, s source) error {
	role, err := decode[rbacv1.ClusterRole](s)
	if err != nil {
		return err
	}
	c.Roles[s.Ref] = &model.Role{
		Object: s.Object, Rules: role.Rules, Aggregates: ptr.Deref(role.AggregationRule, rbacv1.AggregationRule{}).ClusterRoleSelectors,
	}
	return nil
}

func readRoleBinding(c *model.Cluster, s source) error {
	binding, err := decode[rbacv1.RoleBinding](s)
	if err != nil {
		return err
	}
	role := model.Ref{Kind: binding.RoleRef.Kind, Name: binding.RoleRef.Name}
	if role.Kind == "Role" {
		role.Namespace = s.Namespace
	}
	c.RoleBindings[s.Ref] = &model.RoleBinding{Object: s.Object, Role: role, Subjects: binding.Subjects}
	return nil
}
