package seal

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/kube/podjson"
	"github.com/narthex-dev/narthex/plugin"
)

// Differences names the fields in which two pods of w differ by more than what
// the controller and the API server give each pod.
func (w Workload) Differences(a, b *corev1.Pod) (fields []string) {
	for _, change := range podjson.Changes(w.essence(a), w.essence(b)) {
		fields = append(fields, string(change.Field))
	}
	return fields
}

// Bake returns a template from which the controller makes the admitted pod with
// no webhook's help. Where it can, it leaves the defaults unwritten.
func (w Workload) Bake(admitted *corev1.Pod) (corev1.PodTemplateSpec, error) {
	goal := w.essence(admitted)
	var missing []string
	for _, candidate := range []*corev1.Pod{
		merge(w.essence(w.Pod(Sample)), goal, &corev1.Pod{ObjectMeta: w.Template.ObjectMeta, Spec: w.Template.Spec}), goal,
	} {
		if candidate == nil {
			continue
		}
		baked := w
		baked.Template = corev1.PodTemplateSpec{ObjectMeta: candidate.ObjectMeta, Spec: candidate.Spec}
		if missing = w.Differences(baked.Pod(Sample), admitted); len(missing) == 0 {
			return baked.Template, nil
		}
	}
	return w.Template, fmt.Errorf("a webhook edits %s, which a template cannot set", strings.Join(missing, ", "))
}

// merge makes to onto what was done to from. It returns nil if that cannot be
// said as a patch, as with two variables of one name.
func merge(from, to, onto *corev1.Pod) (merged *corev1.Pod) {
	var texts [3][]byte
	for i, pod := range []*corev1.Pod{from, to, onto} {
		texts[i], _ = json.Marshal(pod) // a failure shows in the next step
	}
	patch, err := strategicpatch.CreateTwoWayMergePatch(texts[0], texts[1], corev1.Pod{})
	if err != nil {
		return nil
	}
	data, err := strategicpatch.StrategicMergePatch(texts[2], patch, corev1.Pod{})
	if err != nil || json.Unmarshal(data, &merged) != nil {
		return nil
	}
	return merged
}

// essence takes from one of w's pods all that is not the template's or a webhook's doing.
func (w Workload) essence(pod *corev1.Pod) *corev1.Pod {
	pod = pod.DeepCopy()
	poddefault.Apply(pod)
	pod = &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations, Finalizers: pod.Finalizers}, Spec: pod.Spec,
	}
	addDerivedProfiles(pod)
	removeDerivedSelectors(&pod.Spec)
	bare := w
	bare.Template.Labels = nil
	for key := range bare.Submitted(Sample).Labels {
		delete(pod.Labels, key)
	}
	delete(pod.Annotations, poddefault.LimitRangerAnnotation)

	spec, written := &pod.Spec, &w.Template.Spec
	spec.Priority = written.Priority
	spec.PreemptionPolicy = written.PreemptionPolicy
	spec.Overhead = written.Overhead
	spec.EphemeralContainers = nil
	if !slices.ContainsFunc(written.Volumes, poddefault.IsTokenVolume) {
		spec.Volumes = slices.DeleteFunc(spec.Volumes, poddefault.IsTokenVolume)
		for _, c := range plugin.Containers(pod) {
			c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, poddefault.IsTokenMount)
		}
	}
	// Whether the cluster runs these plugins makes no difference once both pods have been through them.
	fromPlugins := poddefault.PluginTolerations(pod)
	spec.Tolerations = poddefault.MergeTolerations(spec.Tolerations, fromPlugins)
	added := poddefault.NodeFailureTolerations(written.Tolerations)
	switch w.Kind {
	case daemonSet:
		added = daemonTolerations(spec.HostNetwork)
		w.unpin(spec)
	case statefulSet:
		spec.Hostname = written.Hostname
		spec.Subdomain = written.Subdomain
		spec.Volumes = slices.DeleteFunc(spec.Volumes, w.isClaim)
	}
	spec.Tolerations = slices.DeleteFunc(spec.Tolerations, func(t corev1.Toleration) bool {
		like := func(other corev1.Toleration) bool { return other.MatchToleration(&t) }
		return (slices.ContainsFunc(added, like) || slices.ContainsFunc(fromPlugins, like)) && !slices.ContainsFunc(written.Tolerations, like)
	})
	return pod
}

// unpin puts a DaemonSet's own node affinity back in place of the one for a single node.
func (w Workload) unpin(spec *corev1.PodSpec) {
	pin := requiredNodes(spec)
	if pin == nil || len(pin.NodeSelectorTerms) != 1 {
		return
	}
	pin.NodeSelectorTerms[0].MatchFields = nil
	if len(pin.NodeSelectorTerms[0].MatchExpressions) > 0 {
		return
	}
	requireNodes(spec, requiredNodes(&w.Template.Spec).DeepCopy())
	if equality.Semantic.DeepEqual(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{}) {
		spec.Affinity.NodeAffinity = nil
	}
	if *spec.Affinity == (corev1.Affinity{}) {
		spec.Affinity = nil
	}
}

// TemplateIs returns conditions that hold when a workload is given this template,
// which must have its defaults.
func TemplateIs(template corev1.PodTemplateSpec) ([]string, error) {
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&template)
	if err != nil {
		return nil, err
	}
	const at = "object.spec.template"
	metadata := memberObject(object, "metadata")
	return slices.Concat(
		conditions(at+".?metadata.labels.orValue({})", memberObject(metadata, "labels")),
		conditions(at+".?metadata.annotations.orValue({})", memberObject(metadata, "annotations")),
		conditions(at+".spec", object["spec"]),
	), nil
}
