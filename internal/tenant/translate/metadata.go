package translate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// hostDomains have keys that steer the host's own controllers, networks and clouds.
var hostDomains = []string{
	"narthex.dev", "kubernetes.io", "k8s.io", "x-k8s.io", "cni.cncf.io", "projectcalico.org", "cilium.io", "ovn.org",
	"istio.io", "linkerd.io",
	"karpenter.sh", "amazonaws.com", "azure.workload.identity", "azure.com", "gke.io", "google.com", "peerpods.io", "io.katacontainers.",
	"io.kubernetes.", "io.containerd.",
}

// workloadDomains are inside those, and only describe workloads.
var workloadDomains = []string{"app.kubernetes.io", "apps.kubernetes.io", "batch.kubernetes.io", "statefulset.kubernetes.io"}

// under matches a whole key, a domain with its subdomains, or a prefix that ends in a separator.
func under(key string, prefixes []string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.ContainsFunc(prefixes, func(p string) bool {
		open := strings.Contains(p, "/") || strings.HasSuffix(p, ".")
		return domain == p || strings.HasSuffix(domain, "."+p) || open && strings.HasPrefix(key, p)
	})
}

// crosses reports whether a tenant's label or annotation goes down.
func (t *Tenant) crosses(key string) bool {
	return (!under(key, hostDomains) || under(key, workloadDomains)) && !under(key, t.Spec.OpaqueMetaPrefixes) &&
		!under(key, t.Spec.TransparentMetaPrefixes)
}

func (t *Tenant) copyDown(into, from map[string]string) {
	for key, value := range from {
		if t.crosses(key) {
			into[key] = value
		}
	}
}

// Transparent returns the tenant's map with the host's transparent keys in place of its own.
func (t *Tenant) Transparent(own, host map[string]string) map[string]string {
	shown := func(key string) bool {
		return under(key, t.Spec.TransparentMetaPrefixes) && !under(key, t.Spec.OpaqueMetaPrefixes) && !under(key, []string{"narthex.dev"})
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

// Publishes reports whether the tenant may see, and select on, a label of the host's nodes.
func (t *Tenant) Publishes(key string) bool {
	return slices.Contains(t.Spec.Allow.NodeLabels, key) ||
		slices.Contains([]string{
			corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
		}, key)
}
