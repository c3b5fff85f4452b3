package tunnel

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// linkName must be free on the worker too: older kernels look for it there.
const linkName = "narthex-vxlan"

// Tunnel is all that is needed to build one, and to remove it without reading anything back.
type Tunnel struct {
	Namespace Namespace           `json:"namespace"`
	Network   v1alpha1.PodNetwork `json:"network"`
}

// Build sends all that reaches the pod's interface to the VM at peer, and all that comes back out of it.
func (t Tunnel) Build(peer netip.Addr) error {
	return t.Namespace.within(func(inside *netlink.Handle, handle netns.NsHandle) error {
		// Asked for from the worker's namespace, the device keeps its UDP socket there. Made in the
		// pod's in the same step, it cannot be left behind.
		if err := netlink.LinkAdd(&netlink.Vxlan{
			LinkAttrs: netlink.LinkAttrs{Name: linkName, Namespace: netlink.NsFd(handle), TxQLen: -1},
			VxlanId:   int(t.Network.TunnelID), Group: peer.AsSlice(), Port: int(t.Network.TunnelPort),
		}); err != nil {
			return fmt.Errorf("making the VXLAN device: %w", err)
		}
		pod, podErr := inside.LinkByName(t.Network.Interface)
		vxlan, vxlanErr := inside.LinkByName(linkName)
		if err := cmp.Or(podErr, vxlanErr); err != nil {
			return err
		}
		return cmp.Or(inside.LinkSetUp(vxlan), redirect(inside, vxlan, pod), redirect(inside, pod, vxlan))
	})
}

func ingress(link netlink.Link) *netlink.Ingress {
	return &netlink.Ingress{
		QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_INGRESS, Handle: netlink.MakeHandle(0xffff, 0),
		},
	}
}

func redirect(inside *netlink.Handle, from, to netlink.Link) error {
	qdisc := ingress(from)
	err := inside.QdiscAdd(qdisc)
	if err == nil {
		err = inside.FilterAdd(&netlink.U32{
			FilterAttrs: netlink.FilterAttrs{LinkIndex: qdisc.LinkIndex, Parent: qdisc.Handle, Protocol: unix.ETH_P_ALL},
			Actions:     []netlink.Action{netlink.NewMirredAction(to.Attrs().Index)},
		})
	}
	if err != nil {
		return fmt.Errorf("redirecting the traffic of %s: %w", from.Attrs().Name, err)
	}
	return nil
}

// Remove undoes Build and Untrack, or any part of them. A namespace takes its devices with it.
func (t Tunnel) Remove() error {
	err := t.Namespace.within(func(inside *netlink.Handle, _ netns.NsHandle) error {
		link, err := inside.LinkByName(linkName)
		if err != nil && !errors.As(err, &netlink.LinkNotFoundError{}) {
			return err
		}
		if vxlan, ok := link.(*netlink.Vxlan); !ok || vxlan.VxlanId != int(t.Network.TunnelID) {
			return nil // it was never built, or is another sandbox's
		}
		// The device goes last, as the sign that there is something to remove.
		if pod, err := inside.LinkByName(t.Network.Interface); err == nil {
			if err := inside.QdiscDel(ingress(pod)); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) {
				return err
			}
		}
		return inside.LinkDel(link)
	})
	if errors.Is(err, errGone) {
		err = nil
	}
	return errors.Join(err, t.track())
}
