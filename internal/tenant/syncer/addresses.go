package syncer

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// The host allocates any address of its range that has no IPAddress object, so each free
// address of a tenant's range gets one. That is why a range is reserved only up to this size.
const maxReservedBits = 12

const (
	// ConditionRangeReserved is true while no Service of the host's can get an address in the tenant's range.
	ConditionRangeReserved = "ServiceRangeReserved"
	// ReasonReserving is its reason while reservations are being made.
	ReasonReserving = "Reserving"
)

// watchAddresses returns no informer on a host before Kubernetes 1.33.
func (h *Host) watchAddresses(ctx context.Context) ([]cache.SharedIndexInformer, error) {
	kind := networkingv1.SchemeGroupVersion.WithKind(string(addressKind))
	var discoveryErr error
	if err := wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		_, discoveryErr = h.Live.RESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		return discoveryErr == nil || meta.IsNoMatchError(discoveryErr), nil
	}); err != nil || meta.IsNoMatchError(discoveryErr) {
		return nil, err
	}
	h.addresses = newInformer(h.Typed.NetworkingV1().IPAddresses(), &networkingv1.IPAddress{}, selection{}, trimOnHost)
	h.serviceRanges = newInformer(h.Typed.NetworkingV1().ServiceCIDRs(), &networkingv1.ServiceCIDR{}, selection{}, trimOnHost)
	return []cache.SharedIndexInformer{h.addresses, h.serviceRanges}, errors.Join(
		onChange(h.addresses, func(address *networkingv1.IPAddress, _ bool) { h.each(func(s *Session) { s.addressChanged(address) }) }),
		onChange(h.serviceRanges, func(*networkingv1.ServiceCIDR, bool) { h.each((*Session).enqueueAddresses) }))
}

// reservedRange returns the part of the tenant's range that is reserved. It is not valid unless the range
// is a smaller part of the host's, since a mistaken one would leave the host no address at all.
func (s *Session) reservedRange() netip.Prefix {
	own := s.tenant.Services.Masked()
	if s.host.addresses == nil || !own.IsValid() {
		return netip.Prefix{}
	}
	for _, ranges := range listed[*networkingv1.ServiceCIDR](s.host.serviceRanges) {
		for _, text := range ranges.Spec.CIDRs {
			if hosts, err := netip.ParsePrefix(text); err == nil && hosts.Bits() < own.Bits() && hosts.Overlaps(own) {
				return netip.PrefixFrom(own.Addr(), max(own.Bits(), own.Addr().BitLen()-maxReservedBits))
			}
		}
	}
	return netip.Prefix{}
}

func addressesIn(prefix netip.Prefix) iter.Seq[string] {
	return func(yield func(string) bool) {
		for address := prefix.Addr(); prefix.Contains(address) && yield(address.String()); {
			address = address.Next()
		}
	}
}

func inRange(prefix netip.Prefix, address string) bool {
	parsed, err := netip.ParseAddr(address)
	return err == nil && prefix.Contains(parsed)
}

func (s *Session) reservationParent() networkingv1.ParentReference {
	return networkingv1.ParentReference{Group: v1alpha1.GroupVersion.Group, Resource: "tenants", Name: s.tenant.Name}
}

func (s *Session) isReservation(address *networkingv1.IPAddress) bool {
	return address != nil && address.Spec.ParentRef != nil && *address.Spec.ParentRef == s.reservationParent()
}

func (s *Session) addressChanged(address *networkingv1.IPAddress) {
	if s.isReservation(address) || inRange(s.tenant.Services, address.Name) {
		s.hostQueue.Add(key{kind: addressKind, name: address.Name})
	}
}

func (s *Session) enqueueAddresses() {
	if s.host.addresses == nil {
		return
	}
	for address := range addressesIn(s.reservedRange()) {
		s.hostQueue.Add(key{kind: addressKind, name: address})
	}
	for _, address := range listed[*networkingv1.IPAddress](s.host.addresses) {
		s.addressChanged(address)
	}
}

// syncAddress reserves a free address of the tenant's range, and gives up one that has left the range.
func (s *Session) syncAddress(ctx context.Context, address string) error {
	defer s.addressLocks.lock(key{kind: addressKind, name: address})()
	existing := cached[networkingv1.IPAddress](s.host.addresses, "", address)
	switch wanted := inRange(s.reservedRange(), address); {
	case wanted && existing == nil:
		err := s.host.Live.Create(ctx, &networkingv1.IPAddress{
			ObjectMeta: metav1.ObjectMeta{
				Name:   address,
				Labels: map[string]string{networkingv1.LabelManagedBy: translate.SliceManager, translate.IDLabel: s.tenant.ID},
				OwnerReferences: []metav1.OwnerReference{
					{APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.TenantKind, Name: s.tenant.Name, UID: s.tenant.UID},
				},
			},
			Spec: networkingv1.IPAddressSpec{ParentRef: new(s.reservationParent())},
		})
		return missingIf(client.IgnoreAlreadyExists(err), addressKind, client.ObjectKey{Name: address})
	case !wanted && s.isReservation(existing):
		return deleteExactly(ctx, s.host.Live, existing)
	default:
		return nil
	}
}

// createAtReservedAddress frees the Service's address just before it takes it. If that fails, syncAddress reserves it again.
func (s *Session) createAtReservedAddress(ctx context.Context, service *corev1.Service) error {
	if address := service.Spec.ClusterIP; inRange(s.reservedRange(), address) {
		defer s.addressLocks.lock(key{kind: addressKind, name: address})()
		existing := &networkingv1.IPAddress{}
		if err := s.host.Live.Get(ctx, client.ObjectKey{Name: address}, existing); client.IgnoreNotFound(err) != nil {
			return err
		}
		if s.isReservation(existing) {
			if err := deleteExactly(ctx, s.host.Live, existing); err != nil {
				return err
			}
		}
	}
	return s.host.Live.Create(ctx, service)
}

// RangeCondition says whether the tenant's Service range is reserved. It is nil for a tenant without one.
func (s *Session) RangeCondition() *metav1.Condition {
	if !s.tenant.Services.IsValid() {
		return nil
	}
	condition := &metav1.Condition{Type: ConditionRangeReserved, Status: metav1.ConditionFalse}
	reserved := s.reservedRange()
	free, taken := s.unreserved(reserved)
	switch {
	case s.host.addresses == nil:
		condition.Reason, condition.Message = "Unsupported", "the host has no IPAddress API, so its own Services can take the tenant's addresses"
	case !reserved.IsValid():
		condition.Reason, condition.Message = "NotASlice", "spec.network.serviceCIDR is not a smaller part of one of the host's Service ranges"
	case free > 0:
		condition.Reason = ReasonReserving
	case len(taken) > 0:
		condition.Reason = "Taken"
		condition.Message = fmt.Sprintf("Services of the host had %d of the addresses first: %v", len(taken), taken[:min(len(taken), 5)])
	case reserved.Bits() > s.tenant.Services.Bits():
		condition.Reason, condition.Message = "TooWide", fmt.Sprintf("only %s is reserved, since each address takes an object", reserved)
	default:
		condition.Status, condition.Reason = metav1.ConditionTrue, "Reserved"
	}
	return condition
}

// unreserved counts the addresses that are still free, and describes those that another's Service has.
func (s *Session) unreserved(prefix netip.Prefix) (free int, taken []string) {
	own := s.hostObjects(namespaceKind)
	for name := range addressesIn(prefix) {
		address := cached[networkingv1.IPAddress](s.host.addresses, "", name)
		if address == nil {
			free++
			continue
		}
		parent := address.Spec.ParentRef
		if !s.isReservation(address) && !slices.ContainsFunc(own, func(n client.Object) bool { return n.GetName() == parent.Namespace }) {
			taken = append(taken, fmt.Sprintf("%s (%s)", name, cache.NewObjectName(parent.Namespace, parent.Name)))
		}
	}
	return free, taken
}
