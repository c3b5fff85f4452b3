package sizing

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/plugin"
)

// CheckVolumes refuses the mounts whose writes would be lost. A VM shares no file system with
// its worker, so Kata's shim copies each mounted folder into the VM, and copies nothing back.
func CheckVolumes(pool *v1alpha1.VMPool, pod *corev1.Pod) error {
	directVolumes := pool.Spec.Provider.External != nil && pool.Spec.Provider.External.DirectVolumes
	losesWrites := func(name string) bool {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
		if i < 0 {
			return !directVolumes // in a file, it is one of a StatefulSet's claim templates
		}
		v := pod.Spec.Volumes[i].VolumeSource
		attached := directVolumes && (v.PersistentVolumeClaim != nil || v.Ephemeral != nil)
		return !attached && !holdsNoPersistentData(v) && !isReadOnly(v)
	}
	var errs []error
	for at, c := range plugin.Containers(pod) {
		for _, mount := range c.VolumeMounts {
			if !mount.ReadOnly && losesWrites(mount.Name) {
				errs = append(errs, plugin.Refuse(at.Child("volumeMounts").Key(mount.MountPath),
					"the volume is copied into a peer pod's VM and never written back; mount it readOnly, or use an emptyDir"))
			}
		}
		for _, device := range c.VolumeDevices {
			if !directVolumes {
				errs = append(errs, plugin.Refuse(at.Child("volumeDevices").Key(device.DevicePath),
					"a worker's block device cannot be passed to a peer pod's VM"))
			}
		}
	}
	return errors.Join(errs...)
}

// holdsNoPersistentData lists the harmless sources, so that a source that this build does not know is refused.
func holdsNoPersistentData(v corev1.VolumeSource) bool {
	return v.EmptyDir != nil || v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Projected != nil || v.Image != nil
}

// isReadOnly reports whether the source makes every mount of it read-only.
func isReadOnly(v corev1.VolumeSource) bool {
	return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly ||
		v.CSI != nil && ptr.Deref(v.CSI.ReadOnly, false) || v.NFS != nil && v.NFS.ReadOnly
}
