package libvirt

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/narthex-dev/narthex/internal/peerpod/provider"
)

const defaultRootDiskGiB = 10

func (h *hypervisor) Create(ctx context.Context, r provider.Request) (vm provider.VM, err error) {
	name := h.prefix + r.Key
	err = h.on(ctx, func(on host) (err error) {
		if vm, err = on.look(name); vm.State == provider.Active || err != nil && !errors.Is(err, provider.ErrNotFound) {
			return err
		}
		// What an earlier attempt left may be half written.
		if err := on.remove(name); err != nil {
			return err
		}
		if err := h.build(on, name, r); err != nil {
			if undoErr := on.remove(name); undoErr != nil {
				return fmt.Errorf("%v; and in cleaning up: %w", err, undoErr) //nolint:errorlint // with a part left it must not count as rejected
			}
			return err
		}
		vm, err = on.look(name)
		return err
	})
	return vm, err
}

func (h *hypervisor) build(on host, name string, r provider.Request) error {
	root, err := h.createRoot(on, name, cmp.Or(r.Shape.Image, h.Image))
	if err != nil {
		return err
	}
	image := seedImage(map[string][]byte{
		"user-data":   r.UserData,
		"meta-data":   fmt.Appendf(nil, "instance-id: %s\nlocal-hostname: podvm-%.8[1]s\n", r.Key),
		"vendor-data": nil,
	})
	volume, seed, err := on.createVolume(name+seedSuffix, "raw", uint64(len(image)), nil)
	if err == nil {
		err = on.StorageVolUpload(volume, bytes.NewReader(image), 0, uint64(len(image)), 0)
	}
	if err != nil {
		return fmt.Errorf("making the cloud-init disk: %w", err)
	}
	definition, err := h.domain(name, r, root, seed).Marshal()
	if err != nil {
		return err
	}
	domain, err := on.DomainDefineXML(definition)
	if err == nil {
		err = on.DomainCreate(domain)
	}
	if err != nil {
		return fmt.Errorf("starting the domain: %w", err)
	}
	return nil
}

func (h *hypervisor) createRoot(on host, name, image string) (path string, err error) {
	volume, err := on.StorageVolLookupByName(on.storage, image)
	if is(err, libvirt.ErrNoStorageVol) {
		return "", fmt.Errorf("%w: %w", provider.ErrRejected, err)
	}
	var text string
	if err == nil {
		text, err = on.StorageVolGetXMLDesc(volume, 0)
	}
	base := libvirtxml.StorageVolume{Capacity: &libvirtxml.StorageVolumeSize{}, Target: &libvirtxml.StorageVolumeTarget{}}
	if err == nil {
		err = base.Unmarshal(text)
	}
	if err == nil {
		size := max(base.Capacity.Value, uint64(cmp.Or(h.RootDiskGiB, defaultRootDiskGiB))<<30)
		_, path, err = on.createVolume(name+rootSuffix, "qcow2",
			size, &libvirtxml.StorageVolumeBackingStore{Path: base.Target.Path, Format: base.Target.Format})
	}
	if err != nil {
		return "", fmt.Errorf("making the root disk: %w", err)
	}
	return path, nil
}

func (on host) createVolume(
	name, format string, size uint64, backing *libvirtxml.StorageVolumeBackingStore,
) (volume libvirt.StorageVol, path string, err error) {
	definition, err := (&libvirtxml.StorageVolume{
		Name: name, Capacity: &libvirtxml.StorageVolumeSize{Unit: "bytes", Value: size}, BackingStore: backing,
		Target: &libvirtxml.StorageVolumeTarget{
			Format:      &libvirtxml.StorageVolumeTargetFormat{Type: format},
			Permissions: &libvirtxml.StorageVolumeTargetPermissions{Mode: "0600"},
		},
	}).Marshal()
	if err == nil {
		volume, err = on.StorageVolCreateXML(on.storage, definition, 0)
	}
	if err == nil {
		path, err = on.StorageVolGetPath(volume)
	}
	return volume, path, err
}

func (h *hypervisor) domain(name string, r provider.Request, root, seed string) *libvirtxml.Domain {
	disk := func(device, format, path, bus, target string) libvirtxml.DomainDisk {
		return libvirtxml.DomainDisk{
			Device: device,
			Driver: &libvirtxml.DomainDiskDriver{Name: "qemu", Type: format},
			Source: &libvirtxml.DomainDiskSource{File: &libvirtxml.DomainDiskSourceFile{File: path}},
			Target: &libvirtxml.DomainDiskTarget{Bus: bus, Dev: target},
		}
	}
	d := &libvirtxml.Domain{
		Type:     cmp.Or(h.DomainType, "kvm"),
		Name:     name,
		Title:    r.Pod,
		Memory:   &libvirtxml.DomainMemory{Unit: "MiB", Value: uint(r.Shape.MemoryMiB)},
		VCPU:     &libvirtxml.DomainVCPU{Value: uint(r.Shape.VCPUs)},
		OS:       &libvirtxml.DomainOS{Type: &libvirtxml.DomainOSType{Type: "hvm", Arch: "x86_64", Machine: "q35"}},
		Features: &libvirtxml.DomainFeatureList{ACPI: &libvirtxml.DomainFeature{}, APIC: &libvirtxml.DomainFeatureAPIC{}},
		// A pod's sandbox does not survive its VM's reboot.
		OnReboot: "destroy",
		Devices: &libvirtxml.DomainDeviceList{
			Disks:       []libvirtxml.DomainDisk{disk("disk", "qcow2", root, "virtio", "vda"), disk("cdrom", "raw", seed, "scsi", "sda")},
			Controllers: []libvirtxml.DomainController{{Type: "scsi", Model: "virtio-scsi"}, {Type: "usb", Model: "none"}},
			Interfaces: []libvirtxml.DomainInterface{{
				Source: &libvirtxml.DomainInterfaceSource{Network: &libvirtxml.DomainInterfaceSourceNetwork{Network: h.Network}},
				Model:  &libvirtxml.DomainInterfaceModel{Type: "virtio"},
			}},
			Consoles: []libvirtxml.DomainConsole{{Target: &libvirtxml.DomainConsoleTarget{Type: "serial"}}},
		},
	}
	d.Devices.Disks[0].Boot = &libvirtxml.DomainDeviceBoot{Order: 1}
	if d.Type == "kvm" {
		d.CPU = &libvirtxml.DomainCPU{Mode: "host-model"}
	}
	if h.Firmware != "bios" {
		// Pod VM images are not signed with the keys that a distribution enrols.
		d.OS.Firmware = "efi"
		d.OS.FirmwareInfo = &libvirtxml.DomainOSFirmwareInfo{
			Features: []libvirtxml.DomainOSFirmwareFeature{{Name: "enrolled-keys", Enabled: "no"}},
		}
	}
	return d
}
