package syncer

import (
	"fmt"
	"iter"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxReservedBits limits the size of a reserved range, since each address takes an object on the host.
const maxReservedBits = 12

const (
	// ConditionRangeReserved is true while no Service of the host's can get an address in the tenant's range.
	ConditionRangeReserved = "ServiceRangeReserved"
	// ReasonReserving is its reason while reservations are being made.
	ReasonReserving = "Reserving"
)

// reservableRange returns the part of a tenant's range to reserve. The result is not valid unless the range is
// a smaller part of one of the host's, since reserving a mistaken range could leave the host no address at all.
func reservableRange(own netip.Prefix, hostRanges []string) netip.Prefix {
	own = own.Masked()
	for _, text := range hostRanges {
		if host, err := netip.ParsePrefix(text); err == nil && host.Bits() < own.Bits() && host.Overlaps(own) {
			return netip.PrefixFrom(own.Addr(), max(own.Bits(), own.Addr().BitLen()-maxReservedBits))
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

// rangeState is how far a tenant's Service range is reserved.
type rangeState struct {
	supported     bool
	own, reserved netip.Prefix
	// free counts the addresses that still need a reservation, and taken describes those that others have.
	free  int
	taken []string
}

func (s rangeState) condition() *metav1.Condition {
	c := &metav1.Condition{Type: ConditionRangeReserved, Status: metav1.ConditionFalse}
	switch {
	case !s.supported:
		c.Reason, c.Message = "Unsupported", "the host has no IPAddress API, so its own Services can take the tenant's addresses"
	case !s.reserved.IsValid():
		c.Reason, c.Message = "NotASlice", "spec.network.serviceCIDR is not a smaller part of one of the host's Service ranges"
	case s.free > 0:
		c.Reason = ReasonReserving
	case len(s.taken) > 0:
		c.Reason = "Taken"
		c.Message = fmt.Sprintf("Services of the host had %d of the addresses first: %v", len(s.taken), s.taken[:min(len(s.taken), 5)])
	case s.reserved.Bits() > s.own.Bits():
		c.Reason, c.Message = "TooWide", fmt.Sprintf("only %s is reserved, since each address takes an object", s.reserved)
	default:
		c.Status, c.Reason = metav1.ConditionTrue, "Reserved"
	}
	return c
}
