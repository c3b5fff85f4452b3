package syncer

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// syncNamespace follows the deletion of a tenant's namespace. A host namespace is made only when something needs it.
func (s *Session) syncNamespace(ctx context.Context, k key) error {
	defer s.namespaceLocks.lock(k)()
	source, host := s.source(k), s.hostObject(k)
	switch {
	case source != nil && source.GetDeletionTimestamp() != nil:
		return s.recordDeletion(ctx, k, source, &corev1.Namespace{})
	case host == nil || host.GetDeletionTimestamp() != nil:
		s.seenDeleted.delete(k)
		return nil
	case source != nil:
		return s.protect(ctx, k, source, host)
	case dispositionOf(host) == v1alpha1.DispositionDelete:
		if s.holdsWantedClaims(host.GetName()) {
			return nil
		}
		if err := s.confirmGone(ctx, k, &corev1.Namespace{}, ""); err != nil {
			return err
		}
		s.guarded.delete(k.name)
		return s.deleteOnHost(ctx, host)
	case s.sawDeletion(k, host):
		return s.markDeleted(ctx, host)
	default:
		return nil // it is kept, or the next Probe puts the tenant on hold
	}
}

// holdsWantedClaims reports whether deleting a host namespace would take a claim with it that nobody deleted.
func (s *Session) holdsWantedClaims(hostNamespace string) bool {
	claims := indexed[*corev1.PersistentVolumeClaim](s.host.stamped[translate.Claim], cache.NamespaceIndex, hostNamespace)
	return slices.ContainsFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool {
		return claim.DeletionTimestamp == nil && dispositionOf(claim) != v1alpha1.DispositionDelete
	})
}
