package syncer

import (
	"context"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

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
