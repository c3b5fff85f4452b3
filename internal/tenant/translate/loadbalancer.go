package translate

import (
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// These list the keys of a host Service that came from the tenant, so that one can be taken away.
const (
	copiedLabelsAnnotation      = "tenant.narthex.dev/labels"
	copiedAnnotationsAnnotation = "tenant.narthex.dev/annotations"
)

// toolDomains have keys that deployment and monitoring tools write. No load balancer reads them.
var toolDomains = []string{
	"app.kubernetes.io", "kubectl.kubernetes.io", "config.kubernetes.io", "applyset.kubernetes.io", "external-dns.alpha.kubernetes.io",
	"helm.sh", "argoproj.io", "fluxcd.io", "k14s.io", "prometheus.io",
}

// loadBalancer adds to host what chooses its balancer. Whatever might do so and is not allowed is refused:
// without it the host would make its default balancer, which is usually public.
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
		{"metadata.labels", copiedLabelsAnnotation, source.Labels, host.Labels},
		{"metadata.annotations", copiedAnnotationsAnnotation, source.Annotations, host.Annotations},
	} {
		var copied []string
		for _, key := range slices.Sorted(maps.Keys(meta.from)) {
			switch {
			case under(key, t.Spec.Allow.LoadBalancerMetaPrefixes) && !under(key, []string{"narthex.dev"}):
				meta.into[key], copied = meta.from[key], append(copied, key)
			case strings.Contains(key, "/") && !under(key, toolDomains):
				errs = append(errs, refuse("%s: the key %s is not allowed on a load balancer", meta.field, key))
			}
		}
		if len(copied) > 0 {
			host.Annotations[meta.record] = strings.Join(copied, " ")
		}
	}
	return errors.Join(errs...)
}

// replaceKeys returns current without the keys that were copied before, and with wanted.
func replaceKeys(current map[string]string, copied string, wanted map[string]string) map[string]string {
	for _, key := range append(strings.Fields(copied), copiedLabelsAnnotation, copiedAnnotationsAnnotation) {
		delete(current, key)
	}
	return labels.Merge(current, wanted)
}

// WithoutEndpoints returns a host Service that selects no pod. A refused load balancer keeps its address that way.
func WithoutEndpoints(host *corev1.Service) *corev1.Service {
	next := host.DeepCopy()
	next.Spec.Selector = map[string]string{IDLabel: "none"}
	return next
}
