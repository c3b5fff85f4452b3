package lockout

import (
	"cmp"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func (c *Cluster) addWorkload(s source) error {
	type templated struct {
		Template corev1.PodTemplateSpec `json:"template"`
	}
	w, err := decode[struct {
		Spec struct {
			Replicas    *int32                 `json:"replicas"`
			Template    corev1.PodTemplateSpec `json:"template"`
			JobTemplate *struct {
				Spec templated `json:"spec"`
			} `json:"jobTemplate"`
		} `json:"spec"`
	}](s)
	if err != nil {
		return err
	}
	if w.Spec.JobTemplate != nil {
		w.Spec.Template = w.Spec.JobTemplate.Spec.Template
	}
	if owner := metav1.GetControllerOfNoCopy(&s.meta); owner == nil || owner.Kind != "Deployment" {
		c.workloads[s.Ref] = &workload{object: *s.object, replicas: ptr.Deref(w.Spec.Replicas, 1), template: w.Spec.Template}
	}
	return nil
}

func (c *Cluster) addService(s source) error {
	decoded, err := decode[corev1.Service](s)
	if err == nil {
		c.services[s.Ref] = &service{object: *s.object, spec: decoded.Spec}
	}
	return err
}

func (c *Cluster) addPolicy(s source) error {
	decoded, err := decode[admissionv1.ValidatingAdmissionPolicy](s)
	if err == nil {
		c.policies[s.Ref] = &admissionPolicy{object: *s.object, spec: decoded.Spec}
	}
	return err
}

func (c *Cluster) addPolicyBinding(s source) error {
	decoded, err := decode[admissionv1.ValidatingAdmissionPolicyBinding](s)
	if err == nil {
		c.bindings[s.Ref] = &policyBinding{object: *s.object, spec: decoded.Spec}
	}
	return err
}

func (c *Cluster) addExtension(s source) error {
	decoded, err := decode[struct {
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
	if err == nil {
		spec := decoded.Spec
		c.extensions[s.Ref] = &extension{
			object: *s.object, group: spec.Group, version: spec.Version, kindName: spec.Names.Kind, plural: spec.Names.Plural,
			service: cmp.Or(spec.Service, spec.Conversion.Webhook.ClientConfig.Service),
		}
	}
	return err
}

func (c *Cluster) addRole(s source) error {
	decoded, err := decode[rbacv1.ClusterRole](s)
	if err == nil {
		c.roles[s.Ref] = &role{object: *s.object, rules: decoded.Rules, aggregates: ptr.Deref(decoded.AggregationRule, rbacv1.AggregationRule{}).ClusterRoleSelectors}
	}
	return err
}

func (c *Cluster) addRoleBinding(s source) error {
	decoded, err := decode[rbacv1.RoleBinding](s)
	if err == nil {
		binding := &roleBinding{role: Ref{Kind: decoded.RoleRef.Kind, Name: decoded.RoleRef.Name}, subjects: decoded.Subjects, namespace: s.Namespace}
		if binding.role.Kind == "Role" {
			binding.role.Namespace = s.Namespace
		}
		c.grants[s.Ref] = binding
	}
	return err
}
