package syncer

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// View says what a tenant sees of a host object.
type View[T Object] struct {
	// Desired returns the tenant's object, with translate.ManagedLabel, or nil if the tenant may not see host.
	Desired func(host T) T
	// NeedsRecreate reports whether the tenant's object is out of date.
	NeedsRecreate func(current, desired T) bool
}

// CopyToTenant returns the Sync of a ToTenant kind. It leaves alone the objects that the tenant has created itself.
func CopyToTenant[T Object](e *Engine, view View[T]) SyncFunc {
	return func(ctx context.Context, k Key) error {
		var none, desired T
		if host, exists := e.Cache.HostObject(k).(T); exists {
			desired = view.Desired(host)
		}
		current, exists := e.Cache.Source(k).(T)
		switch {
		case !exists && desired != none:
			return client.IgnoreAlreadyExists(e.TenantClient.Create(ctx, desired))
		case !exists || !translate.IsManaged(current) || isTerminating(current):
			return nil
		case desired == none || view.NeedsRecreate(current, desired):
			return e.Deleter.DeleteInTenant(ctx, current) // the watch then enqueues the key again
		default:
			return nil
		}
	}
}
