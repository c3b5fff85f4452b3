package lab

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
)

// Ports come from below the ephemeral range, where an outgoing connection cannot
// take one between our choosing it and a program's listening on it.
const (
	lowestPort = 15000
	portCount  = 17000
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// FreeAddresses returns n different ports on host that nothing listens on.
func FreeAddresses(ctx context.Context, host netip.Addr, n int) ([]netip.AddrPort, error) {
	var free []netip.AddrPort
	for range 100 * n {
		address := netip.AddrPortFrom(host, uint16(lowestPort+rand.IntN(portCount)))
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address.String())
		if err != nil {
			continue
		}
		defer listener.Close() // held until all are chosen, so that they differ
		free = append(free, address)
		if len(free) == n {
			return free, nil
		}
	}
	return nil, errors.Join(errors.New("found no free port on "+host.String()), ctx.Err())
}
