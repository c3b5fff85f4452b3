// Package storageclasses shows a tenant the host's storage classes that the operator allows it.
package storageclasses

import (
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/tenant/syncer"
)

// Resource describes StorageClasses.
func Resource(e *syncer.Engine) syncer.Resource {
	return syncer.Resource{
		Kind:      "StorageClass",
		API:       storagev1.SchemeGroupVersion.WithResource("storageclasses"),
		Direction: syncer.ToTenant,
		Rights:    syncer.Rights{Cluster: []string{"list", "watch"}},
		Sync: syncer.CopyToTenant(e, syncer.View[*storagev1.StorageClass]{
			Desired: func(host *storagev1.StorageClass) *storagev1.StorageClass {
				if !slices.Contains(e.Tenant.Spec.Allow.StorageClasses, host.Name) {
					return nil
				}
				return e.Tenant.StorageClass(host)
			},
			NeedsRecreate: func(current, desired *storagev1.StorageClass) bool {
				return !ptr.Equal(current.VolumeBindingMode, desired.VolumeBindingMode) ||
					!ptr.Equal(current.AllowVolumeExpansion, desired.AllowVolumeExpansion)
			},
		}),
	}
}
