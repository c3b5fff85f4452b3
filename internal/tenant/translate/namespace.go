package translate

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	podsecurity "k8s.io/pod-security-admission/api"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// NamespaceLabels returns a host namespace's labels. They all come from the operator.
func (t *Tenant) NamespaceLabels() map[string]string {
	return labels.Merge(t.Spec.Isolation.NamespaceLabels, labels.Set{
		v1alpha1.TenantLabel:          t.Name,
		IDLabel:                       t.ID,
		podsecurity.EnforceLevelLabel: cmp.Or(t.Spec.Isolation.PodSecurity, string(podsecurity.LevelBaseline)),
	})
}

// UpdateNamespace sets the labels and annotations of the host namespace for one of t's. It keeps those that others have added.
func (t *Tenant) UpdateNamespace(host *corev1.Namespace, namespace string) {
	wanted := t.NamespaceLabels()
	host.Labels = replaceKeys(host.Labels, host.Annotations[managedLabelsAnnotation], wanted)
	host.Annotations = labels.Merge(host.Annotations, labels.Set{
		NamespaceAnnotation:     namespace,
		OriginAnnotation:        Origin(t.Tenant),
		managedLabelsAnnotation: strings.Join(slices.Sorted(maps.Keys(wanted)), " "),
	})
}

// NetworkPolicy lets the tenant's pods reach each other, their API server, and what the operator lists.
func (t *Tenant) NetworkPolicy() networkingv1.NetworkPolicySpec {
	own := []networkingv1.NetworkPolicyPeer{{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{IDLabel: t.ID}}}}
	server := t.APIServer.Addr()
	isolation := t.Spec.Isolation.DeepCopy()
	return networkingv1.NetworkPolicySpec{
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		Ingress:     append([]networkingv1.NetworkPolicyIngressRule{{From: own}}, isolation.Ingress...),
		Egress: append([]networkingv1.NetworkPolicyEgressRule{{To: own}, {
			To: []networkingv1.NetworkPolicyPeer{{
				IPBlock: &networkingv1.IPBlock{CIDR: netip.PrefixFrom(server, server.BitLen()).String()},
			}},
			Ports: []networkingv1.NetworkPolicyPort{{
				Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(int32(t.APIServer.Port()))),
			}},
		}}, isolation.Egress...),
	}
}
