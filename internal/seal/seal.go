// Package seal turns a workload into a webhook match condition that skips the
// webhook for the creation of that workload's exact pod, and for nothing else.
package seal

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
)

// RestartedAt is the annotation that "kubectl rollout restart" sets.
const RestartedAt = "kubectl.kubernetes.io/restartedAt"

const (
	revisionHash = `[a-z0-9]{1,10}`
	hostname     = `object.spec.?hostname.orValue("")`
	podLabels    = "object.metadata.?labels.orValue({})"
)

// Seal returns CEL that is false exactly when a pod of w is being created. It
// serves in both phases: what the API server derives between them is optional.
func (w Workload) Seal() (string, error) {
	pod := w.Pod(Sample)
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return "", fmt.Errorf("sealing %s %s/%s: %w", w.Kind, w.Namespace, w.Name, err)
	}
	metadata, spec := asObject(object["metadata"]), asObject(object["spec"])
	labels, annotations := memberObject(metadata, "labels"), memberObject(metadata, "annotations")
	annotations[RestartedAt] = optional{matching(`^[0-9T:Z+-]{20,25}$`)}
	w.allowForAdmission(spec)
	if err := allowForPluginTolerations(pod, spec); err != nil {
		return "", err
	}
	w.allowForController(labels, spec)
	allowForDerivedSelectors(spec)
	allowForDerivedProfiles(pod, spec)
	w.allowForDerivedResources(pod, spec)
	return Request{Operations: []string{"CREATE"}, Resource: "pods", Namespace: w.Namespace}.Skip(slices.Concat(
		conditions(podLabels, labels),
		conditions("object.metadata.?annotations.orValue({})", annotations),
		conditions("object.metadata.?finalizers.orValue([])", asList(metadata["finalizers"])),
		conditions("object.spec", spec),
	)...), nil
}

func memberObject(parent map[string]any, name string) map[string]any {
	if parent[name] == nil {
		parent[name] = map[string]any{}
	}
	return asObject(parent[name])
}

// float makes a bag of a list. Items for which loosen returns a pattern float.
func float(parent map[string]any, name string, loosen func(item map[string]any) any) {
	items, isBag := parent[name].(bag)
	if !isBag {
		items.fixed = asList(parent[name])
	}
	items.fixed = slices.DeleteFunc(items.fixed, func(item any) bool {
		pattern := loosen(asObject(item))
		if pattern != nil {
			items.floating = append(items.floating, pattern)
		}
		return pattern != nil
	})
	parent[name] = items
}

func containersOf(spec map[string]any) (all []map[string]any) {
	for _, c := range slices.Concat(asList(spec["initContainers"]), asList(spec["containers"])) {
		all = append(all, asObject(c))
	}
	return all
}

func (w Workload) allowForAdmission(spec map[string]any) {
	// The service account may turn the token off without being in the input.
	token := func(item map[string]any) any {
		if item["name"] != poddefault.SampleTokenName {
			return nil
		}
		item["name"] = matching("^" + poddefault.TokenVolumePrefix + "[a-z0-9]{5}$")
		return optional{item}
	}
	float(spec, "volumes", token)
	for _, c := range containersOf(spec) {
		float(c, "volumeMounts", token)
	}
	added := poddefault.NodeFailureTolerations(w.Submitted(Sample).Spec.Tolerations)
	float(spec, "tolerations", func(item map[string]any) any {
		if item["tolerationSeconds"] == nil || !slices.ContainsFunc(added, func(t corev1.Toleration) bool { return t.Key == item["key"] }) {
			return nil
		}
		item["tolerationSeconds"] = hole(anything) // a flag of the API server sets the time
		return optional{item}
	})
	// The API server derives these from the classes, and refuses any other value.
	for _, name := range []string{"priority", "preemptionPolicy", "overhead"} {
		spec[name] = optional{hole(anything)}
	}
}

func (w Workload) allowForController(labels, spec map[string]any) {
	switch w.Kind {
	case deployment:
		labels[appsv1.DefaultDeploymentUniqueLabelKey] = optional{matching("^" + revisionHash + "$")}
	case daemonSet:
		labels[appsv1.ControllerRevisionHashLabelKey] = optional{matching("^" + revisionHash + "$")}
		labels[templateGenerationLabel] = optional{matching("^[0-9]+$")}
		required := asObject(asObject(asObject(spec["affinity"])["nodeAffinity"])["requiredDuringSchedulingIgnoredDuringExecution"])
		term := asObject(asList(required["nodeSelectorTerms"])[0])
		asObject(asList(term["matchFields"])[0])["values"] = []any{hole(anything)}
	case statefulSet:
		w.allowForIdentity(labels, spec)
	}
}

// allowForIdentity lets a StatefulSet's pod have any ordinal, but the same one throughout.
func (w Workload) allowForIdentity(labels, spec map[string]any) {
	prefix := "^" + regexp.QuoteMeta(w.Name) + "-"
	labels[appsv1.ControllerRevisionHashLabelKey] = optional{matching(prefix + revisionHash + "$")}
	labels[appsv1.StatefulSetPodNameLabel] = hole(func(at string) string { return at + " == " + hostname })
	labels[appsv1.PodIndexLabel] = optional{
		hole(func(at string) string { return strconv.Quote(w.Name+"-") + " + " + at + " == " + hostname }),
	}
	spec["hostname"] = hole(func(at string) string {
		return And(matching(prefix+"[0-9]+$")(at), at+` == object.metadata.?name.orValue("")`)
	})
	float(spec, "volumes", func(volume map[string]any) any {
		name, _ := volume["name"].(string)
		if !slices.Contains(w.Claims, name) {
			return nil
		}
		claim := hole(func(at string) string { return at + " == " + strconv.Quote(name+"-") + " + " + hostname })
		return map[string]any{"name": name, "persistentVolumeClaim": map[string]any{"claimName": claim}}
	})
}
