package translate

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// hostDriver is the CSI driver and provisioner that the tenant sees, in place of the real ones.
const hostDriver = "host.narthex.dev"

// VolumeName names the volume that the tenant sees for the claim with that UID.
func VolumeName(claim types.UID) string { return "pvc-" + string(claim) }

// Claim returns the host's claim. A tenant cannot choose a volume or a data source.
func (t *Tenant) Claim(source *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	from, allowed := source.Spec.DeepCopy(), t.Spec.Allow.StorageClasses
	class := ptr.Deref(from.StorageClassName, cmp.Or(allowed...)) // the first is the default
	switch {
	case !slices.Contains(allowed, class):
		return nil, refuse("spec.storageClassName: that class is not available")
	case from.VolumeName != "" && from.VolumeName != VolumeName(source.UID):
		return nil, refuse("spec.volumeName is not allowed")
	case from.Selector != nil || from.DataSource != nil || from.DataSourceRef != nil || from.VolumeAttributesClassName != nil:
		return nil, refuse("spec.selector, dataSource, dataSourceRef and volumeAttributesClassName are not allowed")
	}
	return &corev1.PersistentVolumeClaim{ObjectMeta: t.HostMeta(source), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: from.AccessModes, Resources: from.Resources, VolumeMode: from.VolumeMode, StorageClassName: &class,
	}}, nil
}

// ExpandClaim returns host with the size of wanted, if that is larger. Nothing else in a claim can change.
func ExpandClaim(host, wanted *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	next := host.DeepCopy()
	if size := wanted.Spec.Resources.Requests.Storage(); size.Cmp(*host.Spec.Resources.Requests.Storage()) > 0 {
		next.Spec.Resources.Requests[corev1.ResourceStorage] = *size
	}
	return next
}

// RebindClaim returns a kept host claim as the copy of source, if it has the class and modes that source asks for.
func (t *Tenant) RebindClaim(source, kept *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	wanted, err := t.Claim(source)
	if err != nil {
		return nil, err
	}
	have := kept.Spec
	if !ptr.Equal(wanted.Spec.StorageClassName, have.StorageClassName) || !ptr.Equal(wanted.Spec.VolumeMode, have.VolumeMode) ||
		!sets.New(have.AccessModes...).HasAll(wanted.Spec.AccessModes...) {
		return nil, refuse("a volume was kept under this name, with the class %s, the mode %s and the access modes %v; "+
			"ask for those, or use another name", ptr.Deref(have.StorageClassName, ""), ptr.Deref(have.VolumeMode, ""), have.AccessModes)
	}
	rebound := kept.DeepCopy()
	rebound.Annotations[UIDAnnotation] = string(source.UID)
	delete(rebound.Labels, v1alpha1.DispositionLabel)
	return rebound, nil
}

// Volume returns the tenant's view of the volume that a host claim is bound to.
func Volume(source, host *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	name := VolumeName(source.UID)
	return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		Capacity:                      host.Status.Capacity,
		AccessModes:                   host.Status.AccessModes,
		VolumeMode:                    host.Spec.VolumeMode,
		StorageClassName:              ptr.Deref(source.Spec.StorageClassName, ""),
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain,
		PersistentVolumeSource: corev1.PersistentVolumeSource{
			CSI: &corev1.CSIPersistentVolumeSource{Driver: hostDriver, VolumeHandle: name},
		},
		ClaimRef: &corev1.ObjectReference{
			APIVersion: "v1", Kind: string(Claim), Namespace: source.Namespace, Name: source.Name, UID: source.UID,
		},
	}}
}

// StorageClass returns the tenant's view of a host's class, without its parameters.
func (t *Tenant) StorageClass(host *storagev1.StorageClass) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: host.Name, Labels: map[string]string{ManagedLabel: "true"}}, Provisioner: hostDriver,
		VolumeBindingMode: host.VolumeBindingMode, AllowVolumeExpansion: host.AllowVolumeExpansion,
	}
	if host.Name == t.Spec.Allow.StorageClasses[0] {
		class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	}
	return class
}
