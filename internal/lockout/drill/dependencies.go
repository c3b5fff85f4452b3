package drill

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// addMissingDependencies adds the objects that the input refers to but does not contain, and scales it to one node.
func (f *fixture) addMissingDependencies(cluster *model.Cluster) error {
	given, podLabels := slices.Clone(f.objects), map[string][]map[string]string{}
	for _, p := range given {
		if p.GetNamespace() != "" {
			f.addIfMissing(definitions, "v1", "Namespace", "", p.GetNamespace(), nil)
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
		f.addPodDependencies(p, doc.Pod)
		f.expected = append(f.expected, p.ref())
		podLabels[p.GetNamespace()] = append(podLabels[p.GetNamespace()], doc.Pod.Labels)
	}
	for _, p := range given {
		if p.GetKind() != "Service" || p.GetAPIVersion() != "v1" {
			continue
		}
		service := cluster.Services[p.ref()]
		spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(headlessSpec(service))
		if err != nil {
			return err
		}
		p.Object["spec"] = spec
		if slices.ContainsFunc(podLabels[p.GetNamespace()], service.Selects) {
			f.expected = append(f.expected, p.ref())
		}
	}
	// This one is created first, so that no Service of the input can take its name.
	f.objects = slices.Insert(f.objects, 0, newObject(supporting, "v1", "Service", metav1.NamespaceSystem, fakeService,
		map[string]any{"spec": map[string]any{"type": "ExternalName", "externalName": loopback}}))
	return nil
}

// headlessSpec leaves out a Service's addresses and node ports, which belong to the cluster that the input is for.
// It names each port after the pod port that it targets, so that an EndpointSlice shows which of those a pod has.
func headlessSpec(service *model.Service) *corev1.ServiceSpec {
	spec := &corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: service.Spec.Selector}
	for i, name := range service.TargetPortNames() {
		spec.Ports = append(spec.Ports, corev1.ServicePort{Name: name, Port: int32(i + 1), TargetPort: intstr.FromString(name)})
	}
	return spec
}

func (p fixtureObject) ref() model.Ref {
	return model.Ref{Kind: p.GetKind(), Namespace: p.GetNamespace(), Name: p.GetName()}
}

func (f *fixture) addPodDependencies(p fixtureObject, pod *corev1.Pod) {
	f.addIfMissing(supporting, "v1", "ServiceAccount", p.GetNamespace(), poddefault.ServiceAccount(pod), nil)
	if name := pod.Spec.PriorityClassName; name != "" && name != "system-cluster-critical" && name != "system-node-critical" {
		f.addIfMissing(definitions, "scheduling.k8s.io/v1", "PriorityClass", "", name, nil)
	}
	if name := pod.Spec.RuntimeClassName; name != nil {
		f.addIfMissing(definitions, "node.k8s.io/v1", "RuntimeClass", "", *name, map[string]any{"handler": "any"})
	}
	f.schedulers[cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)] = true
	if p.GetKind() != "DaemonSet" {
		return
	}
	// A DaemonSet's controller picks the nodes itself, so the node gets the labels that it wants.
	maps.Copy(f.nodeLabels, pod.Spec.NodeSelector)
	if a := pod.Spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			for _, e := range term.MatchExpressions {
				if e.Operator == corev1.NodeSelectorOpExists || e.Operator == corev1.NodeSelectorOpIn && len(e.Values) > 0 {
					f.nodeLabels[e.Key] = cmp.Or(f.nodeLabels[e.Key], append(e.Values, "")[0])
				}
			}
		}
	}
}

// addIfMissing adds an object after those of the input, so that it is created only if the input has none of that name.
func (f *fixture) addIfMissing(inPhase phase, apiVersion, kind, namespace, name string, members map[string]any) {
	p := newObject(inPhase, apiVersion, kind, namespace, name, members)
	if !f.added[p.ref()] {
		f.added[p.ref()], f.objects = true, append(f.objects, p)
	}
}

func newObject(inPhase phase, apiVersion, kind, namespace, name string, members map[string]any) fixtureObject {
	object := &unstructured.Unstructured{Object: members}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	object.SetNamespace(namespace)
	object.SetName(name)
	return fixtureObject{Unstructured: object, phase: inPhase}
}
