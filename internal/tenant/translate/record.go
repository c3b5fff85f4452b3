package translate

import (
	"encoding/json"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/narthex-dev/narthex/plugin"
)

const recordAnnotation = "tenant.narthex.dev/synced"

// Record is what the tenant had written when it was last sent down. The host pod is
// compared with it, never with the tenant's pod, so that no edit on the host looks like
// drift. Whatever is on the host and not in here is hidden.
type Record struct {
	// Labels and Annotations have a digest for each key that is the tenant's to change.
	Labels      map[string]string          `json:"labels,omitempty"`
	Annotations map[string]string          `json:"annotations,omitempty"`
	Containers  map[string]ContainerRecord `json:"containers"`
	// Generation is the tenant pod's.
	Generation int64 `json:"generation,omitempty"`
}

// ContainerRecord has digests of what can change in one of the tenant's containers.
type ContainerRecord struct {
	Image     string `json:"image"`
	Resources string `json:"resources"`
}

func digest[T any](value T) string {
	data, _ := json.Marshal(value) // API types always encode
	return hash(string(data))[:12]
}

func recordOfContainer(c *corev1.Container) ContainerRecord {
	return ContainerRecord{Image: digest(c.Image), Resources: digest(c.Resources)}
}

// RecordOf returns a host pod's record. One that cannot be read shows nothing.
func RecordOf(host *corev1.Pod) (r Record) {
	if json.Unmarshal([]byte(host.Annotations[recordAnnotation]), &r) != nil || r.Containers == nil {
		return Record{Containers: map[string]ContainerRecord{}}
	}
	return r
}

// Shows reports whether a container of the host pod is the tenant's own.
func (r Record) Shows(container string) bool {
	_, own := r.Containers[container]
	return own
}

func (r Record) write(host *corev1.Pod) {
	data, _ := json.Marshal(r) // maps of strings always encode
	host.Annotations[recordAnnotation] = string(data)
}

// untouched returns digests of the keys that came through the chain as they went in.
func untouched(before, after map[string]string) map[string]string {
	digests := map[string]string{}
	for key, value := range before {
		if now, kept := after[key]; kept && now == value && key != IDLabel && key != NamespaceAnnotation && key != UIDAnnotation {
			digests[key] = digest(value)
		}
	}
	return digests
}

// Finish checks the pod that the chain made of translated, and writes its record.
// sidecars are the containers that the chain placed.
func Finish(source *corev1.Pod, translated Pod, final *corev1.Pod, sidecars []string) error {
	if source.Spec.RuntimeClassName != nil && final.Spec.RuntimeClassName == nil {
		return refuse("spec.runtimeClassName: that class is not available")
	}
	record := Record{
		Labels: untouched(translated.Labels, final.Labels), Annotations: untouched(translated.Annotations, final.Annotations),
		Containers: map[string]ContainerRecord{}, Generation: source.Generation,
	}
	// A policy replaces what has the name that it wants, and the tenant would then see the operator's.
	for at, c := range plugin.Containers(translated.Pod) {
		if slices.Contains(sidecars, c.Name) {
			return refuse("%s: that name is not available", at)
		}
		record.Containers[c.Name] = recordOfContainer(c)
	}
	for _, v := range translated.Spec.Volumes {
		if !slices.ContainsFunc(final.Spec.Volumes, func(kept corev1.Volume) bool { return equality.Semantic.DeepEqual(kept, v) }) {
			return refuse("%s: that name is not available", specPath.Child("volumes").Key(v.Name))
		}
	}
	if final.Labels[IDLabel] != translated.Labels[IDLabel] || SourceUID(final) != source.UID ||
		final.Annotations[NamespaceAnnotation] != source.Namespace {
		return errors.New("a policy changes the stamps of a tenant's pod")
	}
	record.write(final)
	return nil
}
