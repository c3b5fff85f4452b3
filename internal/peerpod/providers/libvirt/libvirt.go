// Package libvirt makes VMs on one hypervisor, local or remote.
//
// A volume can carry no tag, so the cluster and the key are in the names of the
// domain and of its two volumes. Whatever part a crash leaves can be found by them.
package libvirt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/digitalocean/go-libvirt"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
)

const (
	rootSuffix = ".root.qcow2"
	seedSuffix = ".cidata.iso"
)

type hypervisor struct {
	transport
	v1alpha1.LibvirtProvider
	prefix string
}

// New implements provider.Factory.
func New(_ context.Context, s provider.Settings) (_ provider.Provider, err error) {
	h := &hypervisor{LibvirtProvider: *s.Pool.Spec.Provider.Libvirt, prefix: "narthex." + s.Cluster + "."}
	h.StoragePool, h.Network = cmp.Or(h.StoragePool, "default"), cmp.Or(h.Network, "default")
	h.transport, err = newTransport(h.URI, s.Credentials)
	return h, err
}

func (*hypervisor) Identity(context.Context) (string, error) { return "", nil }

func (*hypervisor) Lag() time.Duration { return 0 }

// host is a connection, with the storage pool looked up.
type host struct {
	*libvirt.Libvirt
	storage libvirt.StoragePool
}

func (h *hypervisor) on(ctx context.Context, work func(host) error) error {
	return h.with(ctx, func(connection *libvirt.Libvirt) error {
		storage, err := connection.StoragePoolLookupByName(h.StoragePool)
		if err != nil {
			return err
		}
		return work(host{connection, storage})
	})
}

func (h *hypervisor) Check(ctx context.Context) error {
	return h.on(ctx, func(on host) error {
		_, imageErr := on.StorageVolLookupByName(on.storage, h.Image)
		network, err := on.NetworkLookupByName(h.Network)
		if err != nil {
			return errors.Join(imageErr, err)
		}
		if active, err := on.NetworkIsActive(network); err != nil || active == 0 {
			return errors.Join(imageErr, cmp.Or(err, fmt.Errorf("the network %s is not active", h.Network)))
		}
		return imageErr
	})
}

func (h *hypervisor) Get(ctx context.Context, key string) (vm provider.VM, err error) {
	err = h.on(ctx, func(on host) (err error) {
		vm, err = on.look(h.prefix + key)
		return err
	})
	return vm, err
}

func (on host) look(name string) (provider.VM, error) {
	vm := provider.VM{ID: name, State: provider.Stopped}
	domain, err := on.DomainLookupByName(name)
	if is(err, libvirt.ErrNoDomain) {
		for _, suffix := range []string{rootSuffix, seedSuffix} {
			if _, err := on.StorageVolLookupByName(on.storage, name+suffix); !is(err, libvirt.ErrNoStorageVol) {
				return vm, err
			}
		}
		return provider.VM{}, provider.ErrNotFound
	}
	if err != nil {
		return vm, err
	}
	state, _, err := on.DomainGetState(domain, 0)
	if err != nil || slices.Contains([]libvirt.DomainState{libvirt.DomainShutoff, libvirt.DomainCrashed}, libvirt.DomainState(state)) {
		return vm, err
	}
	vm.State = provider.Active
	interfaces, err := on.DomainInterfaceAddresses(domain, uint32(libvirt.DomainInterfaceAddressesSrcLease), 0)
	for _, each := range interfaces {
		for _, leased := range each.Addrs {
			if address, err := netip.ParseAddr(leased.Addr); err == nil && (vm.Address == "" || address.Is4()) {
				vm.Address = leased.Addr
			}
		}
	}
	return vm, err
}

func (h *hypervisor) Delete(ctx context.Context, key string) error {
	return h.on(ctx, func(on host) error { return on.remove(h.prefix + key) })
}

func (on host) remove(name string) error {
	domain, err := on.DomainLookupByName(name)
	if err == nil {
		err = unless(on.DomainDestroy(domain), libvirt.ErrOperationInvalid) // it may not be running
	}
	if err == nil {
		err = on.DomainUndefineFlags(domain,
			libvirt.DomainUndefineNvram|libvirt.DomainUndefineManagedSave|libvirt.DomainUndefineSnapshotsMetadata)
	}
	if err = unless(err, libvirt.ErrNoDomain); err != nil {
		return err
	}
	for _, suffix := range []string{rootSuffix, seedSuffix} {
		volume, err := on.StorageVolLookupByName(on.storage, name+suffix)
		if err == nil {
			err = on.StorageVolDelete(volume, 0)
		}
		if err = unless(err, libvirt.ErrNoStorageVol); err != nil {
			return err
		}
	}
	return nil
}

func (h *hypervisor) List(ctx context.Context) ([]provider.ListedVM, error) {
	byKey := map[string]provider.ListedVM{}
	err := h.on(ctx, func(on host) error {
		domains, _, domainsErr := on.ConnectListAllDomains(1, 0)
		volumes, _, volumesErr := on.StoragePoolListAllVolumes(on.storage, 1, 0)
		if err := errors.Join(domainsErr, volumesErr); err != nil {
			return err
		}
		for _, volume := range volumes {
			name := strings.TrimSuffix(strings.TrimSuffix(volume.Name, rootSuffix), seedSuffix)
			if key, ours := strings.CutPrefix(name, h.prefix); ours {
				byKey[key] = provider.ListedVM{Key: key, ID: name}
			}
		}
		for _, domain := range domains {
			key, ours := strings.CutPrefix(domain.Name, h.prefix)
			if !ours {
				continue
			}
			_, memoryKiB, _, vcpus, _, err := on.DomainGetInfo(domain)
			if err := unless(err, libvirt.ErrNoDomain); err != nil {
				return err
			}
			title, _ := on.DomainGetMetadata(domain, int32(libvirt.DomainMetadataTitle), nil, 0) // it may have none
			byKey[key] = provider.ListedVM{
				Key: key, ID: domain.Name, Pod: title, Shape: v1alpha1.VMShape{VCPUs: int64(vcpus), MemoryMiB: int64(memoryKiB >> 10)},
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(byKey), func(a, b provider.ListedVM) int { return cmp.Compare(a.Key, b.Key) }), nil
}
