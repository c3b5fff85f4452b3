package tunnel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const defaultDestination = "0.0.0.0/0"

// The VM's forwarder accepts only these names.
var (
	protocols = map[netlink.RouteProtocol]string{
		unix.RTPROT_STATIC: "static", unix.RTPROT_BOOT: "boot", unix.RTPROT_DHCP: "dhcp", unix.RTPROT_KERNEL: "kernel",
	}
	scopes = map[netlink.Scope]string{
		netlink.SCOPE_UNIVERSE: "universe",
		netlink.SCOPE_SITE:     "site",
		netlink.SCOPE_LINK:     "link",
		netlink.SCOPE_HOST:     "host",
		netlink.SCOPE_NOWHERE:  "nowhere",
	}
)

// WorkerAddress returns the first address of an interface, or of the one with the default route.
func WorkerAddress(name string) (string, error) {
	worker := &netlink.Handle{}
	link, err := worker.LinkByName(name)
	if name == "" {
		link, err = defaultLink(worker)
	}
	if err != nil {
		return "", fmt.Errorf("finding the worker's end of the tunnel, which agent.tunnelInterface can name: %w", err)
	}
	addresses, err := worker.AddrList(link, netlink.FAMILY_V4)
	if err != nil && len(addresses) == 0 { // an interrupted dump returns an error along with its results
		return "", err
	}
	if len(addresses) == 0 {
		return "", fmt.Errorf("the worker's interface %s has no IPv4 address", link.Attrs().Name)
	}
	return addresses[0].IPNet.String(), nil
}

func destination(route netlink.Route) string {
	if route.Dst == nil {
		return defaultDestination
	}
	return route.Dst.String()
}

// defaultLink returns the link of the first default route. The kernel lists routes in the order of their metrics.
func defaultLink(handle *netlink.Handle) (netlink.Link, error) {
	routes, err := handle.RouteList(nil, netlink.FAMILY_V4)
	for _, route := range routes {
		if destination(route) == defaultDestination && route.LinkIndex != 0 {
			return handle.LinkByIndex(route.LinkIndex)
		}
	}
	if err != nil { // checked last, because an interrupted dump returns an error along with its results
		return nil, err
	}
	return nil, errors.New("there is no IPv4 default route")
}

// Inspect returns the network configuration in the pod's namespace.
func (n Namespace) Inspect() (network v1alpha1.PodNetwork, err error) {
	err = n.withHandle(func(inside *netlink.Handle, _ netns.NsHandle) error {
		link, err := defaultLink(inside)
		if err != nil {
			return err
		}
		addresses, err := inside.AddrList(link, netlink.FAMILY_V4)
		if err != nil {
			return err
		}
		routes, err := inside.RouteList(link, netlink.FAMILY_V4)
		if err != nil {
			return err
		}
		neighbors, err := inside.NeighList(link.Attrs().Index, netlink.FAMILY_V4)
		if err != nil {
			return err
		}
		if len(addresses) != 1 {
			return fmt.Errorf("%s has %d IPv4 addresses, and a peer pod needs exactly one", link.Attrs().Name, len(addresses))
		}
		network = v1alpha1.PodNetwork{
			Interface: link.Attrs().Name,
			Address:   addresses[0].IPNet.String(),
			MAC:       link.Attrs().HardwareAddr.String(),
			MTU:       int32(link.Attrs().MTU),
			Routes:    routesForVM(routes),
		}
		for _, each := range neighbors {
			if each.State&netlink.NUD_PERMANENT != 0 {
				network.Neighbors = append(network.Neighbors,
					v1alpha1.PodNeighbor{Address: each.IP.String(), MAC: each.HardwareAddr.String()})
			}
		}
		return nil
	})
	if err != nil {
		err = fmt.Errorf("reading the pod's network: %w", err)
	}
	return network, err
}

// routesForVM keeps the best route to each destination. The forwarder has no route metrics, and fails on a duplicate.
func routesForVM(routes []netlink.Route) (kept []v1alpha1.PodRoute) {
	for _, r := range routes {
		route := v1alpha1.PodRoute{Destination: destination(r), Protocol: protocols[r.Protocol], Scope: scopes[r.Scope]}
		if r.Gw != nil {
			route.Gateway = r.Gw.String()
		}
		if r.Type == unix.RTN_UNICAST && route.Protocol != "" &&
			!slices.ContainsFunc(kept, func(k v1alpha1.PodRoute) bool { return k.Destination == route.Destination }) {
			kept = append(kept, route)
		}
	}
	return kept
}
