package lockout

import (
	"cmp"
	"slices"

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
			ServiceName string                         `json:"serviceName"`
			Claims      []corev1.PersistentVolumeClaim `json:"volumeClaimTemplates"`
		} `json:"spec"`
		Metadata struct {
			Generation int64 `json:"generation"`
		} `json:"metadata"`
		Status rollout `json:"status"`
	}](s)
	if err != nil {
		return err
	}
	if w.Spec.JobTemplate != nil {
		w.Spec.Template = w.Spec.JobTemplate.Spec.Template
	}
	if owner := metav1.GetControllerOfNoCopy(&s.meta); owner != nil && owner.Kind == "Deployment" {
		return nil
	}
	earlier := c.workloads[s.Ref]
	added := &workload{
		object: *s.object, replicas: ptr.Deref(w.Spec.Replicas, 1), template: w.Spec.Template, serviceName: w.Spec.ServiceName,
		rollingOut: earlier != nil && !earlier.fromFile || !s.fromFile && w.Status.unfinished(s.Kind, w.Metadata.Generation),
	}
	for _, claim := range w.Spec.Claims {
		added.claims = append(added.claims, claim.Name)
	}
	c.workloads[s.Ref] = added
	return nil
}

// rollout is the status of any kind of workload.
type rollout struct {
	ObservedGeneration int64 `json:"observedGeneration"`
	Replicas           int32 `json:"replicas"`
	Updated            int32 `json:"updatedReplicas"`
	Nodes              int32 `json:"desiredNumberScheduled"`
	UpdatedNodes       int32 `json:"updatedNumberScheduled"`
}

func (r rollout) unfinished(kind string, generation int64) bool {
	return r.ObservedGeneration < generation || r.UpdatedNodes < r.Nodes ||
		r.Updated < r.Replicas && (kind == "Deployment" || kind == "StatefulSet")
}

// addPod keeps only what says whose a pod is and whether it serves: a cluster has many.
func (c *Cluster) addPod(s source) error {
	pod, err := decode[struct {
		Metadata struct {
			DeletionTimestamp *metav1.Time `json:"deletionTimestamp"`
			Annotations       struct {
				Mirror *string `json:"kubernetes.io/config.mirror"`
			} `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			NodeName string `json:"nodeName"`
		} `json:"spec"`
		Status struct {
			Conditions []corev1.PodCondition `json:"conditions"`
		} `json:"status"`
	}](s)
	if err == nil && s.fromFile {
		_, err = decode[corev1.Pod](s) // for the mistakes in its other fields
	}
	if err != nil {
		return err
	}
	isReady := func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }
	c.pods[s.Ref] = &existingPod{
		object: s.object, nodeName: pod.Spec.NodeName, static: pod.Metadata.Annotations.Mirror != nil,
		ready: pod.Metadata.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, isReady),
	}
	return nil
}

// addNode leaves out the status, which lists every image on the node.
func (c *Cluster) addNode(s source) error {
	node, err := decode[struct {
		Spec corev1.NodeSpec `json:"spec"`
	}](s)
	if err == nil {
		c.nodes[s.Ref] = &corev1.Node{ObjectMeta: s.meta, Spec: node.Spec}
	}
	return err
}

func (c *Cluster) addLimitRange(s source) error {
	if c.limitRanges[s.Namespace] == nil {
		c.limitRanges[s.Namespace] = map[Ref]*corev1.LimitRange{}
	}
	return store(c.limitRanges[s.Namespace], s)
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
		c.roles[s.Ref] = &role{
			object:     *s.object,
			rules:      decoded.Rules,
			aggregates: ptr.Deref(decoded.AggregationRule, rbacv1.AggregationRule{}).ClusterRoleSelectors,
		}
	}
	return err
}

func (c *Cluster) addRoleBinding(s source) error {
	decoded, err := decode[rbacv1.RoleBinding](s)
	if err == nil {
		binding := &roleBinding{
			role: Ref{Kind: decoded.RoleRef.Kind, Name: decoded.RoleRef.Name}, subjects: decoded.Subjects, namespace: s.Namespace,
		}
		if binding.role.Kind == "Role" {
			binding.role.Namespace = s.Namespace
		}
		c.grants[s.Ref] = binding
	}
	return err
}
