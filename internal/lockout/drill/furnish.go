package drill

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/lockout"
)

// furnish fits the input to one node, and adds what it refers to without containing.
func (s *stage) furnish() error {
	given, podLabels := slices.Clone(s.props), map[string][]labels.Set{}
	for _, p := range given {
		if p.GetNamespace() != "" {
			s.assume(definitions, "v1", "Namespace", "", p.GetNamespace(), nil)
		}
		spec, _ := p.Object["spec"].(map[string]any)
		if p.phase != workloads || spec["replicas"] == int64(0) {
			continue
		}
		workload, _ := p.source.AsWorkload()
		doc, err := workload.Pod()
		if err != nil {
			return err
		}
		if spec["replicas"] != nil {
			spec["replicas"] = int64(1)
		}
		s.accommodate(p, doc.Pod)
		s.expected = append(s.expected, p.ref())
		podLabels[p.GetNamespace()] = append(podLabels[p.GetNamespace()], doc.Pod.Labels)
	}
	for _, p := range given {
		if p.GetKind() != "Service" || p.GetAPIVersion() != "v1" {
			continue
		}
		// Addresses and node ports belong to the cluster that the input is for.
		selector, _, _ := unstructured.NestedStringMap(p.Object, "spec", "selector")
		p.Object["spec"] = map[string]any{"clusterIP": corev1.ClusterIPNone}
		if len(selector) > 0 && unstructured.SetNestedStringMap(p.Object, selector, "spec", "selector") == nil &&
			slices.ContainsFunc(podLabels[p.GetNamespace()],
				func(set labels.Set) bool { return labels.SelectorFromValidatedSet(selector).Matches(set) }) {
			s.expected = append(s.expected, p.ref())
		}
	}
	// First, so that no Service of the input can take its name.
	s.props = slices.Insert(s.props, 0, stub(surroundings, "v1", "Service", metav1.NamespaceSystem, standInService,
		map[string]any{"spec": map[string]any{"type": "ExternalName", "externalName": loopback}}))
	return nil
}

func (p prop) ref() lockout.Ref {
	return lockout.Ref{Kind: p.GetKind(), Namespace: p.GetNamespace(), Name: p.GetName()}
}

func (s *stage) accommodate(p prop, pod *corev1.Pod) {
	s.assume(surroundings, "v1", "ServiceAccount", p.GetNamespace(), poddefault.ServiceAccount(pod), nil)
	if name := pod.Spec.PriorityClassName; name != "" && name != "system-cluster-critical" && name != "system-node-critical" {
		s.assume(definitions, "scheduling.k8s.io/v1", "PriorityClass", "", name, nil)
	}
	if name := pod.Spec.RuntimeClassName; name != nil {
		s.assume(definitions, "node.k8s.io/v1", "RuntimeClass", "", *name, map[string]any{"handler": "any"})
	}
	s.schedulers[cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)] = true
	if p.GetKind() != "DaemonSet" {
		return
	}
	// A DaemonSet's controller picks the nodes itself, so the node gets the labels that it wants.
	maps.Copy(s.nodeLabels, pod.Spec.NodeSelector)
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, e := range term.MatchExpressions {
				if e.Operator == corev1.NodeSelectorOpExists || e.Operator == corev1.NodeSelectorOpIn && len(e.Values) > 0 {
					s.nodeLabels[e.Key] = cmp.Or(s.nodeLabels[e.Key], append(e.Values, "")[0])
				}
			}
		}
	}
}

// assume adds an object after those of the input, so that it counts only if that lacks one.
func (s *stage) assume(when phase, apiVersion, kind, namespace, name string, members map[string]any) {
	p := stub(when, apiVersion, kind, namespace, name, members)
	if !s.assumed[p.ref()] {
		s.assumed[p.ref()], s.props = true, append(s.props, p)
	}
}

func stub(when phase, apiVersion, kind, namespace, name string, members map[string]any) prop {
	object := &unstructured.Unstructured{Object: members}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return prop{Unstructured: object, phase: when}
}
