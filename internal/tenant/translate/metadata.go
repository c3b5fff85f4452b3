package translate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// These annotations list the keys that Narthex set on a host Service or namespace, so that it can remove one that is no longer wanted.
const (
	managedLabelsAnnotation      = "tenant.narthex.dev/labels"
	managedAnnotationsAnnotation = "tenant.narthex.dev/annotations"
)

// hostDomains are the domains of labels and annotations that configure the host's controllers, networks and clouds.
var hostDomains = []string{
	"narthex.dev", "kubernetes.io", "k8s.io", "x-k8s.io", "cni.cncf.io", "projectcalico.org", "cilium.io", "ovn.org",
	"istio.io", "linkerd.io",
	"karpenter.sh", "amazonaws.com", "azure.workload.identity", "azure.com", "gke.io", "google.com", "peerpods.io", "io.katacontainers.",
	"io.kubernetes.", "io.containerd.",
}

// workloadDomains are subdomains of hostDomains whose keys only describe workloads.
var workloadDomains = []string{"app.kubernetes.io", "apps.kubernetes.io", "batch.kubernetes.io", "statefulset.kubernetes.io"}

// matchesPrefix reports whether key is in one of the given domains or their subdomains. An entry that contains
// a slash or ends in a dot is matched against the start of the key instead.
func matchesPrefix(key string, prefixes []string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.ContainsFunc(prefixes, func(p string) bool {
		isKeyPrefix := strings.Contains(p, "/") || strings.HasSuffix(p, ".")
		return domain == p || strings.HasSuffix(domain, "."+p) || isKeyPrefix && strings.HasPrefix(key, p)
	})
}

func isNarthexKey(key string) bool { return matchesPrefix(key, []string{"narthex.dev"}) }

// replaceKeys returns current with the keys of wanted, and without those that were set before, which are separated by spaces.
func replaceKeys(current map[string]string, setBefore string, wanted map[string]string) map[string]string {
	for _, key := range append(strings.Fields(setBefore), managedLabelsAnnotation, managedAnnotationsAnnotation) {
		delete(current, key)
	}
	return labels.Merge(current, wanted)
}

// copiesKey reports whether a tenant's label or annotation is copied to the host.
func (t *Tenant) copiesKey(key string) bool {
	configuresHost := matchesPrefix(key, hostDomains) && !matchesPrefix(key, workloadDomains)
	return !configuresHost && !matchesPrefix(key, t.Spec.OpaqueMetaPrefixes) && !matchesPrefix(key, t.Spec.TransparentMetaPrefixes)
}

func (t *Tenant) copyKeys(into, from map[string]string) {
	for key, value := range from {
		if t.copiesKey(key) {
			into[key] = value
		}
	}
}

// WithTransparentKeys returns the tenant's labels or annotations, with the host's values for the keys under transparentMetaPrefixes.
func (t *Tenant) WithTransparentKeys(own, host map[string]string) map[string]string {
	shown := func(key string) bool {
		return matchesPrefix(key, t.Spec.TransparentMetaPrefixes) && !matchesPrefix(key, t.Spec.OpaqueMetaPrefixes) && !isNarthexKey(key)
	}
	merged := map[string]string{}
	maps.Copy(merged, own)
	maps.DeleteFunc(merged, func(key, _ string) bool { return shown(key) })
	for key, value := range host {
		if shown(key) {
			merged[key] = value
		}
	}
	return merged
}

// showsNodeLabel reports whether the tenant may see, and select on, a label of the host's nodes.
func (t *Tenant) showsNodeLabel(key string) bool {
	return slices.Contains(t.Spec.Allow.NodeLabels, key) ||
		slices.Contains([]string{
			corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
		}, key)
}
