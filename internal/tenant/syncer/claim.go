package syncer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// bindCompleted tells the tenant's own binder, if it has one, that the work is done.
const bindCompleted = "pv.kubernetes.io/bind-completed"

func (s *Session) syncClaim(ctx context.Context, k key) error {
	source, _ := s.source(k).(*corev1.PersistentVolumeClaim)
	host, _ := s.hostObject(k).(*corev1.PersistentVolumeClaim)
	if source != nil && source.DeletionTimestamp != nil {
		if err := s.recordDeletion(ctx, k, source, &corev1.PersistentVolumeClaim{}); err != nil {
			return err
		}
	}
	switch {
	case host != nil && (source == nil || source.UID != translate.SourceUID(host)):
		return s.syncUnmatchedClaim(ctx, k, source, host)
	case host != nil:
		return s.followClaim(ctx, k, source, host)
	case source == nil || source.DeletionTimestamp != nil:
		s.quota.release(k)
		s.seenDeleted.delete(k)
		return nil
	case source.Spec.VolumeName == translate.VolumeName(source.UID):
		return translate.Refusal("the claim's volume is gone from the host") // a new one would pass for the old, and be empty
	default:
		return s.createClaim(ctx, k, source)
	}
}

func claimCharge(claim *corev1.PersistentVolumeClaim) corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourcePersistentVolumeClaims: count(1), corev1.ResourceRequestsStorage: *claim.Spec.Resources.Requests.Storage(),
	}
}

func (s *Session) createClaim(ctx context.Context, k key, source *corev1.PersistentVolumeClaim) error {
	wanted, err := s.tenant.Claim(source)
	if err != nil {
		return err
	}
	if err := s.quota.charge(k, claimCharge(wanted), wanted); err != nil {
		return err
	}
	if err := s.addFinalizer(ctx, source); err != nil {
		return err
	}
	return s.place(ctx, k, wanted, "the host does not accept the claim")
}

func (s *Session) followClaim(ctx context.Context, k key, source, host *corev1.PersistentVolumeClaim) error {
	if source.DeletionTimestamp == nil {
		if err := s.protect(ctx, k, source, host); err != nil {
			return err
		}
	}
	wanted, err := s.tenant.Claim(source)
	if err != nil {
		return err
	}
	if size := wanted.Spec.Resources.Requests.Storage(); size.Cmp(*host.Spec.Resources.Requests.Storage()) > 0 {
		grown := host.DeepCopy()
		grown.Spec.Resources.Requests[corev1.ResourceStorage] = *size
		if err := s.quota.charge(k, claimCharge(grown), grown); err != nil {
			return err
		}
		if err := s.host.Live.Patch(ctx, grown, client.MergeFrom(host)); err != nil {
			s.quota.restore(k, host)
			return fromHost(err, changeNotAccepted)
		}
	}
	if host.Status.Phase != corev1.ClaimBound {
		return nil
	}
	return s.showBound(ctx, source, host)
}

// syncUnmatchedClaim is for a host claim that was made for one which the tenant no longer has. source may be nil.
func (s *Session) syncUnmatchedClaim(ctx context.Context, k key, source, host *corev1.PersistentVolumeClaim) error {
	switch {
	case host.DeletionTimestamp != nil:
		return nil
	case dispositionOf(host) == v1alpha1.DispositionDelete:
		if err := s.removeVolume(ctx, k, host); err != nil {
			return err
		}
		return s.deleteOnHost(ctx, host)
	case s.sawDeletion(k, host):
		return s.markDeleted(ctx, host)
	case dispositionOf(host) == v1alpha1.DispositionKeep && source != nil && source.DeletionTimestamp == nil:
		return s.rebind(ctx, k, source, host)
	default:
		return nil // it is kept, or the next Probe puts the tenant on hold
	}
}

// rebind gives a kept host claim to the tenant's new claim of that name.
func (s *Session) rebind(ctx context.Context, k key, source, host *corev1.PersistentVolumeClaim) error {
	rebound, err := s.tenant.RebindClaim(source, host)
	if err != nil {
		return err
	}
	if err := s.removeVolume(ctx, k, host); err != nil {
		return err
	}
	if err := s.addFinalizer(ctx, source); err != nil {
		return err
	}
	return s.host.Live.Patch(ctx, rebound, client.MergeFromWithOptions(host, client.MergeFromWithOptimisticLock{}))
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

// removeVolume deletes the tenant's view of a host claim's volume, whose name comes from the UID on that claim.
func (s *Session) removeVolume(ctx context.Context, k key, host *corev1.PersistentVolumeClaim) error {
	if err := s.confirmGone(ctx, k, &corev1.PersistentVolumeClaim{}, translate.SourceUID(host)); err != nil {
		return err
	}
	return client.IgnoreNotFound(s.live.Delete(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: translate.VolumeName(translate.SourceUID(host))},
	}))
}
