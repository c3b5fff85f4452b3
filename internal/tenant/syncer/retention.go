package syncer

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// A host object that holds data is deleted only if it has the disposition label "delete" and its source is gone. It gets
// that label from the operator's decision on a hold, or when the engine sees the tenant delete the source. This
// finalizer on the source makes its deletion wait until the engine has seen it.
const finalizer = "narthex.dev/host-copy"

// retentionAction is what the engine does about a host object that holds data.
type retentionAction int

const (
	// retain leaves the host object alone. Unless it is marked to be kept, the next Probe puts the tenant on hold.
	retain retentionAction = iota
	// syncAsUsual passes the key on to the kind's Sync.
	syncAsUsual
	// protect removes the host object's disposition and adds the source's finalizer, and then syncs as usual.
	protect
	markForDeletion
	deleteData
)

// decideRetention takes an existing host object. source may be nil, and observedUID is that of a source whose deletion was seen.
func decideRetention(kind translate.Kind, source, host client.Object, observedUID types.UID) retentionAction {
	switch isCopy := IsCopyOf(kind, host, source); {
	case isCopy && (isTerminating(source) || isTerminating(host)):
		return syncAsUsual
	case isCopy:
		return protect
	case isTerminating(host):
		return retain
	case dispositionOf(host) == v1alpha1.DispositionDelete:
		return deleteData
	case deletionObserved(kind, host, observedUID):
		return markForDeletion
	case dispositionOf(host) == v1alpha1.DispositionKeep && source != nil && !isTerminating(source):
		return syncAsUsual // the kind may give the kept object to the new source
	default:
		return retain
	}
}

func dispositionOf(host client.Object) v1alpha1.Disposition {
	return v1alpha1.Disposition(host.GetLabels()[v1alpha1.DispositionLabel])
}

func deletionObserved(kind translate.Kind, host client.Object, observedUID types.UID) bool {
	return observedUID != "" && (kind == NamespaceKind || translate.SourceUID(host) == observedUID)
}

func (d *Deleter) reconcileData(ctx context.Context, r *Resource, k Key) (done bool, err error) {
	source, host := d.cache.Source(k), d.cache.HostObject(k)
	if isTerminating(source) {
		if err := d.recordDeletion(ctx, r, k, source); err != nil {
			return true, err
		}
	}
	if host == nil {
		// If a new source has the name already, the cache may still lack the copy that was just made for the deleted one.
		if source == nil || isTerminating(source) || k.Kind == NamespaceKind {
			d.observedDeletions.Delete(k)
		}
		return false, nil
	}
	switch decideRetention(k.Kind, source, host, d.observedDeletions.Get(k)) {
	case syncAsUsual:
		return false, nil
	case protect:
		return false, d.protect(ctx, k, source, host)
	case markForDeletion:
		return true, d.markForDeletion(ctx, host)
	case deleteData:
		return true, d.deleteData(ctx, r, k, host)
	default:
		return true, nil
	}
}

func (d *Deleter) protect(ctx context.Context, k Key, source, host client.Object) error {
	d.observedDeletions.Delete(k)
	if err := d.setDisposition(ctx, host, ""); err != nil {
		return err
	}
	return addFinalizer(ctx, d.tenant, source)
}

// recordDeletion marks the host object of a source that is being deleted, and then removes the source's finalizer.
// It asks the host's API server, since the cache may lack an object that has just been made.
func (d *Deleter) recordDeletion(ctx context.Context, r *Resource, k Key, source client.Object) error {
	if d.cache.HostObject(k) == nil && !controllerutil.ContainsFinalizer(source, finalizer) {
		return nil
	}
	host := r.newObject()
	err := d.host.Get(ctx, d.cache.HostName(k), host)
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	if err == nil && d.cache.Owns(k.Kind, host) && IsCopyOf(k.Kind, host, source) && !isTerminating(host) {
		if err := d.markForDeletion(ctx, host); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return removeFinalizer(ctx, d.tenant, source)
}

// markForDeletion first verifies the checkpoint, since emptying etcd under a running API server also shows as deletions.
func (d *Deleter) markForDeletion(ctx context.Context, host client.Object) error {
	if dispositionOf(host) == v1alpha1.DispositionDelete {
		return nil
	}
	if _, err := d.checkpointer.verify(ctx); err != nil {
		return err
	}
	return d.setDisposition(ctx, host, v1alpha1.DispositionDelete)
}

func (d *Deleter) deleteData(ctx context.Context, r *Resource, k Key, host client.Object) error {
	if k.Kind == NamespaceKind && d.containsWantedData(host.GetName()) {
		return nil // a change to that data enqueues the namespace again
	}
	if err := d.ConfirmGone(ctx, k, translate.SourceUID(host)); err != nil {
		return err
	}
	if r.BeforeDelete != nil {
		if err := r.BeforeDelete(ctx, host); err != nil {
			return err
		}
	}
	return d.verifyAndDelete(ctx, host)
}

// containsWantedData reports whether deleting a host namespace would destroy data that nobody has deleted.
func (d *Deleter) containsWantedData(hostNamespace string) bool {
	isWanted := func(host client.Object) bool {
		return !isTerminating(host) && dispositionOf(host) != v1alpha1.DispositionDelete
	}
	for kind, r := range d.cache.resources {
		if r.HoldsData && slices.ContainsFunc(d.cache.hostInformers[kind].byIndex(cache.NamespaceIndex, hostNamespace), isWanted) {
			return true
		}
	}
	return false
}

// setDisposition removes the label if disposition is empty. It fails if host has changed.
func (d *Deleter) setDisposition(ctx context.Context, host client.Object, disposition v1alpha1.Disposition) error {
	if dispositionOf(host) == disposition {
		return nil
	}
	wanted := labels.Merge(host.GetLabels(), labels.Set{v1alpha1.DispositionLabel: string(disposition)})
	if disposition == "" {
		delete(wanted, v1alpha1.DispositionLabel)
	}
	next := deepCopy(host)
	next.SetLabels(wanted)
	return d.host.Patch(ctx, next, MergeFrom(host))
}

func addFinalizer(ctx context.Context, tenant Client, source client.Object) error {
	return patchFinalizer(ctx, tenant, source, controllerutil.AddFinalizer)
}

func removeFinalizer(ctx context.Context, tenant Client, source client.Object) error {
	return client.IgnoreNotFound(patchFinalizer(ctx, tenant, source, controllerutil.RemoveFinalizer))
}

func patchFinalizer(ctx context.Context, tenant Client, source client.Object, change func(client.Object, string) bool) error {
	next := deepCopy(source)
	if !change(next, finalizer) {
		return nil
	}
	if _, isCustomResource := source.(runtime.Unstructured); isCustomResource {
		return tenant.Patch(ctx, next, MergeFrom(source)) // it has no strategic merge
	}
	before := deepCopy(source)
	before.SetUID("") // the patch then has the UID, and fails on another object of that name
	return tenant.Patch(ctx, next, client.StrategicMergeFrom(before))
}

// deletionObserver records the deletions that a watch delivers, which covers a source whose finalizer the tenant
// removed by force. An object that is merely absent from a new list comes as a tombstone, which is no evidence.
type deletionObserver struct {
	cache.ResourceEventHandler
	deleter *Deleter
	kind    translate.Kind
}

func (o deletionObserver) OnDelete(object any) {
	if source, delivered := object.(client.Object); delivered {
		o.deleter.observedDeletions.Set(sourceKey(o.kind, source), source.GetUID())
	}
	o.ResourceEventHandler.OnDelete(object)
}
