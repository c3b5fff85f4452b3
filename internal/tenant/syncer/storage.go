package syncer

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// bindCompleted tells the tenant's own binder, if it has one, that the work is done.
const bindCompleted = "pv.kubernetes.io/bind-completed"

func (s *Session) syncClaim(ctx context.Context, k key) error {
	if err := s.removeVolume(ctx, k); err != nil {
		return err
	}
	source, host, err := pair[corev1.PersistentVolumeClaim](ctx, s, k)
	if source == nil || err != nil || host == nil && source.DeletionTimestamp != nil {
		return err
	}
	if host == nil && source.Spec.VolumeName == translate.VolumeName(source.UID) {
		return translate.Refusal("the claim's volume is gone from the host") // a new one would pass for the old, and be empty
	}
	wanted, err := s.tenant.Claim(source)
	if err != nil {
		return err
	}
	size := *wanted.Spec.Resources.Requests.Storage()
	charge := corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: count(1), corev1.ResourceRequestsStorage: size}
	switch {
	case host == nil:
		if err := s.quota.charge(k, charge, wanted); err != nil {
			return err
		}
		return place(ctx, s, k, wanted, "the host does not accept the claim")
	case size.Cmp(*host.Spec.Resources.Requests.Storage()) > 0:
		grown := host.DeepCopy()
		grown.Spec.Resources.Requests[corev1.ResourceStorage] = size
		if err = s.quota.charge(k, charge, grown); err == nil {
			err = s.host.Live.Patch(ctx, grown, client.MergeFrom(host))
		}
		if err != nil {
			s.quota.restore(k, host)
		}
		return fromHost(err, changeNotAccepted)
	case host.Status.Phase == corev1.ClaimBound:
		return s.showBound(ctx, source, host)
	default:
		return nil
	}
}

func (s *Session) showBound(ctx context.Context, source, host *corev1.PersistentVolumeClaim) error {
	if source.Status.Phase == corev1.ClaimBound && equality.Semantic.DeepEqual(source.Status.Capacity, host.Status.Capacity) {
		return nil
	}
	wanted := translate.Volume(source, host)
	volume := wanted.DeepCopy()
	if _, err := controllerutil.CreateOrUpdate(ctx, s.live, volume, func() error {
		volume.Spec.Capacity = wanted.Spec.Capacity
		return nil
	}); err != nil {
		return err
	}
	bound := source.DeepCopy()
	if bound.Spec.VolumeName == "" {
		bound.Spec.VolumeName = volume.Name
		metav1.SetMetaDataAnnotation(&bound.ObjectMeta, bindCompleted, "yes")
		if err := s.live.Patch(ctx, bound, client.MergeFromWithOptions(source, client.MergeFromWithOptimisticLock{})); err != nil {
			return err
		}
	}
	bound.Status.Phase = corev1.ClaimBound
	bound.Status.Capacity = host.Status.Capacity
	bound.Status.AccessModes = host.Status.AccessModes
	return s.live.Status().Update(ctx, bound)
}

// removeVolume goes before the host's claim does, which has the UID that names the volume.
func (s *Session) removeVolume(ctx context.Context, k key) error {
	at := s.onHost(k)
	source := cached[corev1.PersistentVolumeClaim](s.watched[k.kind], k.namespace, k.name)
	host := cached[corev1.PersistentVolumeClaim](s.host.stamped[k.kind], at.Namespace, at.Name)
	if host == nil || source != nil && source.UID == translate.SourceUID(host) {
		return nil
	}
	if gone, err := s.confirmGone(ctx, k, &corev1.PersistentVolumeClaim{}, translate.SourceUID(host)); !gone {
		return err
	}
	return client.IgnoreNotFound(s.live.Delete(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: translate.VolumeName(translate.SourceUID(host))},
	}))
}

// syncClass publishes the classes that the operator allows. Most of a class is immutable, so a change replaces it.
func (s *Session) syncClass(ctx context.Context, name string) error {
	shown := cached[storagev1.StorageClass](s.watched[classKind], "", name)
	host := cached[storagev1.StorageClass](s.host.classes, "", name)
	var wanted *storagev1.StorageClass
	if host != nil && slices.Contains(s.tenant.Spec.Allow.StorageClasses, name) {
		wanted = s.tenant.StorageClass(host)
	}
	switch {
	case shown == nil && wanted != nil:
		return client.IgnoreAlreadyExists(s.live.Create(ctx, wanted))
	case shown == nil || shown.Labels[translate.ManagedLabel] == "" || shown.DeletionTimestamp != nil:
		return nil
	case wanted == nil || !ptr.Equal(wanted.VolumeBindingMode, shown.VolumeBindingMode) ||
		!ptr.Equal(wanted.AllowVolumeExpansion, shown.AllowVolumeExpansion):
		return s.deleteInTenant(ctx, shown)
	default:
		return nil
	}
}
