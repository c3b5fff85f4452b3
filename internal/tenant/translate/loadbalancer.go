package translate

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// toolDomains are the domains of keys that deployment and monitoring tools write. No load balancer reads them.
var toolDomains = []string{
	"app.kubernetes.io", "kubectl.kubernetes.io", "config.kubernetes.io", "applyset.kubernetes.io", "external-dns.alpha.kubernetes.io",
	"helm.sh", "argoproj.io", "fluxcd.io", "k14s.io", "prometheus.io",
}

// loadBalancer copies to host the class, labels and annotations that select a load balancer. If one is not allowed, the
// Service is refused. Dropping it would give the Service the host's default load balancer, which is usually public.
func (t *Tenant) loadBalancer(source, host *corev1.Service) error {
	var errs []error
	if class := source.Spec.LoadBalancerClass; class != nil && !slices.Contains(t.Spec.Allow.LoadBalancerClasses, *class) {
		errs = append(errs, refuse("spec.loadBalancerClass: that class is not available"))
	}
	if source.Spec.LoadBalancerIP != "" {
		errs = append(errs, refuse("spec.loadBalancerIP is not allowed"))
	}
	host.Spec.LoadBalancerClass = source.Spec.LoadBalancerClass
	host.Spec.AllocateLoadBalancerNodePorts = source.Spec.AllocateLoadBalancerNodePorts
	for _, meta := range []struct {
		field, record string
		from, into    map[string]string
	}{
		{"metadata.labels", managedLabelsAnnotation, source.Labels, host.Labels},
		{"metadata.annotations", managedAnnotationsAnnotation, source.Annotations, host.Annotations},
	} {
		var copied []string
		for _, key := range slices.Sorted(maps.Keys(meta.from)) {
			switch {
			case matchesPrefix(key, t.Spec.Allow.LoadBalancerMetaPrefixes) && !isNarthexKey(key):
				meta.into[key], copied = meta.from[key], append(copied, key)
			case strings.Contains(key, "/") && !matchesPrefix(key, toolDomains):
				errs = append(errs, refuse("%s: the key %s is not allowed on a load balancer", meta.field, key))
			}
		}
		if len(copied) > 0 {
			host.Annotations[meta.record] = strings.Join(copied, " ")
		}
	}
	return errors.Join(errs...)
}

// WithoutEndpoints returns a host Service that selects no pod. A refused load balancer keeps its address that way.
func WithoutEndpoints(host *corev1.Service) *corev1.Service {
	next := host.DeepCopy()
	next.Spec.Selector = map[string]string{IDLabel: "none"}
	return next
}
