package translate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/plugin"
)

// Rendering is a tenant's pod, translated as if it were new. Final runs the chain on it, and
// is called only if something has changed.
type Rendering struct {
	Source, Translated *corev1.Pod
	Final              func() *corev1.Pod
}

// Update returns host with the tenant's changes that an ordinary update can make, or nil if there are none.
func (t *Tenant) Update(host *corev1.Pod, r Rendering) *corev1.Pod {
	record, next, changed := RecordOf(host), host.DeepCopy(), false
	labels := func() map[string]string { return r.Final().Labels }
	annotations := func() map[string]string { return r.Final().Annotations }
	changed = carry(next.Labels, &record.Labels, r.Translated.Labels, labels)
	changed = carry(next.Annotations, &record.Annotations, r.Translated.Annotations, annotations) || changed
	for _, c := range plugin.Containers(r.Translated) {
		was, now := record.Containers[c.Name], recordOfContainer(c)
		onHost := containerNamed(next, c.Name)
		if record.Shows(c.Name) && onHost != nil && was.Image != now.Image && HasContainer(r.Final(), c.Name) {
			was.Image, onHost.Image, changed = now.Image, containerNamed(r.Final(), c.Name).Image, true
			record.Containers[c.Name] = was
		}
	}
	if record.Generation != r.Source.Generation {
		wanted := &r.Translated.Spec
		own := next.Spec.ActiveDeadlineSeconds
		if wanted.ActiveDeadlineSeconds != nil && (own == nil || *wanted.ActiveDeadlineSeconds < *own) {
			next.Spec.ActiveDeadlineSeconds = wanted.ActiveDeadlineSeconds
		}
		for _, added := range wanted.Tolerations {
			if !slices.ContainsFunc(next.Spec.Tolerations, func(have corev1.Toleration) bool { return have.MatchToleration(&added) }) {
				next.Spec.Tolerations = append(next.Spec.Tolerations, added)
			}
		}
		record.Generation, changed = r.Source.Generation, true
	}
	if !changed {
		return nil
	}
	record.write(next)
	return next
}

// carry makes the tenant's changes to a map. A key that the host has and the record lacks is not the tenant's.
func carry(host map[string]string, record *map[string]string, wanted map[string]string, final func() map[string]string) (changed bool) {
	digests := map[string]string{}
	maps.Copy(digests, *record)
	for key := range digests {
		// Ephemeral containers keep theirs, which a translation of the pod alone leaves out.
		if _, kept := wanted[key]; !kept && !strings.HasPrefix(key, downwardPrefix) {
			if _, forced := final()[key]; !forced {
				delete(host, key)
			}
			delete(digests, key)
			changed = true
		}
	}
	for key, value := range wanted {
		was, recorded := digests[key]
		if _, taken := host[key]; recorded && was != digest(value) || !recorded && !taken {
			digests[key], changed = digest(value), true
			if forced, kept := final()[key]; kept {
				host[key] = forced
			}
		}
	}
	*record = digests
	return changed
}

// Resize returns host with the resources that the tenant has changed, or nil. noted is
// host with only the record of that, since a resize can write no annotation.
func Resize(host *corev1.Pod, r Rendering) (resized, noted *corev1.Pod) {
	record := RecordOf(host)
	for _, c := range plugin.Containers(r.Translated) {
		was, now := record.Containers[c.Name], recordOfContainer(c)
		if !record.Shows(c.Name) || was.Resources == now.Resources || !HasContainer(host, c.Name) || !HasContainer(r.Final(), c.Name) {
			continue
		}
		if resized == nil {
			resized, noted = host.DeepCopy(), host.DeepCopy()
		}
		was.Resources = now.Resources
		containerNamed(resized, c.Name).Resources = containerNamed(r.Final(), c.Name).Resources
		record.Containers[c.Name] = was
		record.write(noted)
	}
	return resized, noted
}

// Announce returns host with an ephemeral container in its record, and with the annotations
// that it reads. That is written first, and the container after it.
func Announce(host *corev1.Pod, added Pod) (*corev1.Pod, error) {
	record, next, c := RecordOf(host), host.DeepCopy(), added.Spec.EphemeralContainers[0]
	if HasContainer(host, c.Name) {
		return nil, refuse("%s: that name is not available", specPath.Child("ephemeralContainers").Key(c.Name))
	}
	maps.Copy(next.Annotations, added.Annotations)
	record.Containers[c.Name] = ContainerRecord{}
	record.write(next)
	return next, nil
}
