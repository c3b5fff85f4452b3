package syncer

import (
	"net/netip"
	"testing"
)

func TestWhatIsReservedOfAServiceRange(t *testing.T) {
	hostRanges := []string{"10.96.0.0/12", "fd00::/108"}
	for name, c := range map[string]struct {
		own              string
		free             int
		taken            []string
		reserved, reason string
	}{
		"a slice":           {own: "10.96.7.0/24", reserved: "10.96.7.0/24", reason: "Reserved"},
		"not yet":           {own: "10.96.7.9/24", free: 1, taken: []string{"a"}, reserved: "10.96.7.0/24", reason: ReasonReserving},
		"partly taken":      {own: "10.96.7.0/24", taken: []string{"a"}, reserved: "10.96.7.0/24", reason: "Taken"},
		"too wide":          {own: "10.97.0.0/16", reserved: "10.97.0.0/20", reason: "TooWide"},
		"IPv6":              {own: "fd00::1:0/112", reserved: "fd00::1:0/116", reason: "TooWide"},
		"all of the host's": {own: "10.96.0.0/12", reserved: "invalid Prefix", reason: "NotASlice"},
		"outside":           {own: "192.0.2.0/24", reserved: "invalid Prefix", reason: "NotASlice"},
	} {
		own := netip.MustParsePrefix(c.own)
		state := rangeState{supported: true, own: own, reserved: reservableRange(own, hostRanges), free: c.free, taken: c.taken}
		if state.reserved.String() != c.reserved || state.condition().Reason != c.reason {
			t.Errorf("%s: %s is reserved, with the condition %v", name, state.reserved, state.condition())
		}
	}
}
