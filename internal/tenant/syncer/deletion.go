package syncer

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/syncer/keyed"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// Deleter makes every deletion of a synced object, on both sides. An object can be missing from the tenant because the
// tenant deleted it, but also because a cache is behind or the tenant's etcd was restored. The Deleter tells these apart.
//
// Its exported methods refuse host objects that hold data. Those follow the rules in retention.go.
type Deleter struct {
	host, tenant client.Client
	cache        *Cache
	checkpointer *checkpointer
	// observedDeletions has the UIDs of sources with data whose deletion the watch delivered, until their host objects are marked.
	observedDeletions keyed.Map[Key, types.UID]
}

// reconcile runs before a kind's own Sync, and reports whether it has left nothing for Sync to do.
func (d *Deleter) reconcile(ctx context.Context, r *Resource, k Key) (done bool, err error) {
	if r.HoldsData {
		return d.reconcileData(ctx, r, k)
	}
	host := d.cache.HostObject(k)
	if host == nil || IsCopyOf(k.Kind, host, d.cache.Source(k)) {
		return false, nil
	}
	if isTerminating(host) {
		return true, nil
	}
	if err := d.ConfirmGone(ctx, k, translate.SourceUID(host)); err != nil {
		return true, err
	}
	return true, d.verifyAndDelete(ctx, host) // a pod gets its usual grace period, since its containers are running
}

// ConfirmGone returns nil only if the tenant's API server says that it has no such object, and ErrCacheBehind if
// it has. If uid is not empty, a newer object of the same name also counts as gone.
func (d *Deleter) ConfirmGone(ctx context.Context, k Key, uid types.UID) error {
	source := d.cache.resources[k.Kind].newObject()
	switch err := d.tenant.Get(ctx, k.InTenant(), source); {
	case IsObjectNotFound(err, k.Name):
		return nil
	case err != nil:
		return err
	case uid != "" && source.GetUID() != uid:
		return nil
	default:
		return ErrCacheBehind
	}
}

// DeleteOnHost deletes a host object that the tenant's objects do not call for, unless the tenant's store has been restored or wiped.
func (d *Deleter) DeleteOnHost(ctx context.Context, kind translate.Kind, host client.Object) error {
	if err := d.checkHoldsNoData(kind); err != nil {
		return err
	}
	return d.verifyAndDelete(ctx, host)
}

// FollowDeletion deletes a host object whose source is being deleted. The source's deletion timestamp is evidence enough.
func (d *Deleter) FollowDeletion(ctx context.Context, kind translate.Kind, source, host client.Object, gracePeriodSeconds int64) error {
	if err := d.checkHoldsNoData(kind); err != nil {
		return err
	}
	if !isTerminating(source) || !IsCopyOf(kind, host, source) {
		return ErrCacheBehind
	}
	return deleteByUID(ctx, d.host, host, client.GracePeriodSeconds(gracePeriodSeconds))
}

// DeleteUnused deletes a host object by name, without asking the tenant. It is for one that only served a host pod which is gone.
func (d *Deleter) DeleteUnused(ctx context.Context, k Key) error {
	if err := d.checkHoldsNoData(k.Kind); err != nil {
		return err
	}
	name, host := d.cache.HostName(k), d.cache.resources[k.Kind].newObject()
	host.SetNamespace(name.Namespace)
	host.SetName(name.Name)
	err := d.host.Delete(ctx, host)
	if apierrors.IsForbidden(err) && d.cache.HostObject(namespaceKey(k.Namespace)) == nil {
		return nil // the host namespace is gone, and with it both the object and the right to delete it
	}
	return client.IgnoreNotFound(err)
}

// Overwrite replaces the contents of a host object, and recreates it if they cannot be updated. It first verifies the
// checkpoint, so that after a restore running pods keep their values until the operator has decided.
func (d *Deleter) Overwrite(ctx context.Context, kind translate.Kind, host, wanted client.Object) error {
	if err := d.checkHoldsNoData(kind); err != nil {
		return err
	}
	if _, err := d.checkpointer.verify(ctx); err != nil {
		return err
	}
	wanted.SetResourceVersion(host.GetResourceVersion())
	if err := d.host.Update(ctx, wanted); !apierrors.IsInvalid(err) {
		return err
	}
	if err := deleteByUID(ctx, d.host, host); err != nil {
		return err
	}
	wanted.SetResourceVersion("")
	return d.host.Create(ctx, wanted)
}

// DeleteInTenant deletes one of the tenant's objects.
func (d *Deleter) DeleteInTenant(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	return deleteByUID(ctx, d.tenant, object, options...)
}

func (d *Deleter) checkHoldsNoData(kind translate.Kind) error {
	if d.cache.resources[kind].HoldsData {
		return fmt.Errorf("a %s holds data, so only the engine may delete it", kind)
	}
	return nil
}

func (d *Deleter) verifyAndDelete(ctx context.Context, host client.Object) error {
	if _, err := d.checkpointer.verify(ctx); err != nil {
		return err
	}
	return deleteByUID(ctx, d.host, host)
}

// deleteByUID spares a newer object of the same name, if object has a UID.
func deleteByUID(ctx context.Context, c client.Client, object client.Object, options ...client.DeleteOption) error {
	if uid := object.GetUID(); uid != "" {
		options = append(options, client.Preconditions{UID: &uid})
	}
	return client.IgnoreNotFound(c.Delete(ctx, deepCopy(object), options...))
}
