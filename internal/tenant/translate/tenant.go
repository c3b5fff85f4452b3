// Package translate turns a tenant's objects into the host's, and the host's status into
// the tenant's. It does no I/O, and treats all that comes from the tenant as hostile.
package translate

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// The stamps by which a host object is traced to its tenant. Names are never parsed.
const (
	IDLabel             = "narthex.dev/tenant-id"
	NamespaceAnnotation = "tenant.narthex.dev/namespace"
	UIDAnnotation       = "tenant.narthex.dev/uid"
	// OriginAnnotation, on a host namespace, is the origin that a new Tenant needs in order to adopt it.
	OriginAnnotation = "tenant.narthex.dev/origin"
)

const (
	// ReservedPrefix starts the names that a tenant may not use: Narthex's own, and
	// any that an operator wants to keep from tenants.
	ReservedPrefix = "narthex-"
	// ServiceAccount is the host account of every tenant pod. It has no rights.
	ServiceAccount = ReservedPrefix + "tenant"
)

// Refusal is a reason that is safe for the tenant to read. No other error is.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func refuse(format string, args ...any) error { return Refusal(fmt.Sprintf(format, args...)) }

// Tenant is a v1alpha1.Tenant with its addresses parsed.
type Tenant struct {
	*v1alpha1.Tenant
	ID string
	// APIServer is where pods reach it. Services is not valid if no range was given.
	APIServer netip.AddrPort
	Services  netip.Prefix
	endpoints []netip.Prefix
}

// Origin is the UID of the first Tenant whose host objects t has.
func Origin(t *v1alpha1.Tenant) string { return cmp.Or(t.Spec.Adopt, t.Status.Origin, string(t.UID)) }

// ID is on every host object of t.
func ID(t *v1alpha1.Tenant) string { return hash(t.Name, Origin(t)) }

// hash keeps 80 bits, since a tenant chooses some of the input.
func hash(parts ...string) string {
	return fmt.Sprintf("%.10x", sha256.Sum256([]byte(strings.Join(parts, "\x00"))))
}

// New parses t. server is the address in its kubeconfig.
func New(t *v1alpha1.Tenant, server string) (_ *Tenant, err error) {
	parsed, network := &Tenant{Tenant: t, ID: ID(t)}, t.Spec.Network
	if parsed.APIServer, err = netip.ParseAddrPort(cmp.Or(network.APIServerAddress, server)); err != nil {
		return nil, fmt.Errorf("spec.network.apiServerAddress must be IP:PORT, unless the kubeconfig's server is: %w", err)
	}
	if network.ServiceCIDR != "" {
		if parsed.Services, err = netip.ParsePrefix(network.ServiceCIDR); err != nil {
			return nil, fmt.Errorf("spec.network.serviceCIDR: %w", err)
		}
	}
	for _, text := range t.Spec.Allow.EndpointCIDRs {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("spec.allow.endpointCIDRs: %w", err)
		}
		parsed.endpoints = append(parsed.endpoints, prefix)
	}
	return parsed, nil
}

// HostNamespace is the one mapping from a tenant's namespace to the host's.
func HostNamespace(t *v1alpha1.Tenant, namespace string) string {
	return fmt.Sprintf("%.20s-%.21s-%s", t.Name, namespace, hash(ID(t), namespace))
}

// HostNamespace maps one of t's namespaces.
func (t *Tenant) HostNamespace(namespace string) string { return HostNamespace(t.Tenant, namespace) }

// Stamped returns host metadata that has nothing of source's but its identity.
func (t *Tenant) Stamped(source metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: t.HostNamespace(source.GetNamespace()), Name: source.GetName(), Labels: map[string]string{IDLabel: t.ID},
		Annotations: map[string]string{NamespaceAnnotation: source.GetNamespace(), UIDAnnotation: string(source.GetUID())},
	}
}

// Owns reports whether a host object is stamped as t's, and is where that stamp says.
func Owns(t *v1alpha1.Tenant, host metav1.Object) bool {
	return host.GetLabels()[IDLabel] == ID(t) && host.GetNamespace() == HostNamespace(t, host.GetAnnotations()[NamespaceAnnotation])
}

// SourceUID returns the UID of the tenant's object that a host object was made from.
func SourceUID(host metav1.Object) types.UID { return types.UID(host.GetAnnotations()[UIDAnnotation]) }
