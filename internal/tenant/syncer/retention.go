package syncer

import (
	"context"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// A host claim or namespace is deleted only if it has the disposition "delete" and the tenant lacks its own. It gets
// that label from the operator, or when the syncer sees the tenant delete it. This finalizer on the tenant's object
// makes a deletion wait until a syncer has seen it.
const finalizer = "narthex.dev/host-copy"

// dataKinds are the kinds whose deletion destroys data.
var dataKinds = []translate.Kind{translate.Claim, namespaceKind}

func dispositionOf(host client.Object) v1alpha1.Disposition {
	return v1alpha1.Disposition(host.GetLabels()[v1alpha1.DispositionLabel])
}

// isCopyOf reports whether a host object stands for source. A namespace goes by its name alone.
func isCopyOf(kind translate.Kind, host, source client.Object) bool {
	return source != nil && (kind == namespaceKind || translate.SourceUID(host) == source.GetUID())
}

// setDisposition removes the label if disposition is empty. It fails if host has changed.
func (s *Session) setDisposition(ctx context.Context, host client.Object, disposition v1alpha1.Disposition) error {
	if dispositionOf(host) == disposition {
		return nil
	}
	next := host.DeepCopyObject().(client.Object)
	next.SetLabels(labels.Merge(host.GetLabels(), labels.Set{v1alpha1.DispositionLabel: string(disposition)}))
	if disposition == "" {
		delete(next.GetLabels(), v1alpha1.DispositionLabel)
	}
	return s.host.Live.Patch(ctx, next, client.MergeFromWithOptions(host, client.MergeFromWithOptimisticLock{}))
}

// patchFinalizer applies controllerutil's AddFinalizer or RemoveFinalizer to the tenant's object.
func (s *Session) patchFinalizer(ctx context.Context, source client.Object, change func(client.Object, string) bool) error {
	before, next := source.DeepCopyObject().(client.Object), source.DeepCopyObject().(client.Object)
	if !change(next, finalizer) {
		return nil
	}
	before.SetUID("") // the patch then has the UID, and fails on another object of that name
	return s.live.Patch(ctx, next, client.StrategicMergeFrom(before))
}

func (s *Session) addFinalizer(ctx context.Context, source client.Object) error {
	return s.patchFinalizer(ctx, source, controllerutil.AddFinalizer)
}

func (s *Session) removeFinalizer(ctx context.Context, source client.Object) error {
	return client.IgnoreNotFound(s.patchFinalizer(ctx, source, controllerutil.RemoveFinalizer))
}

// protect is for a host object whose source exists and is not being deleted.
func (s *Session) protect(ctx context.Context, k key, source, host client.Object) error {
	s.seenDeleted.delete(k)
	if err := s.setDisposition(ctx, host, ""); err != nil {
		return err
	}
	return s.addFinalizer(ctx, source)
}

// recordDeletion marks the host's object for a source that is being deleted, and then lets the source go.
// It reads the host's into host, since the cache may lack one that has just been made.
func (s *Session) recordDeletion(ctx context.Context, k key, source, host client.Object) error {
	if s.hostObject(k) == nil && !controllerutil.ContainsFinalizer(source, finalizer) {
		return nil
	}
	err := s.host.Live.Get(ctx, s.onHost(k), host)
	if err == nil && s.owns(k.kind, host) && isCopyOf(k.kind, host, source) && host.GetDeletionTimestamp() == nil {
		err = s.markDeleted(ctx, host)
	}
	if client.IgnoreNotFound(err) != nil {
		return err
	}
	return s.removeFinalizer(ctx, source)
}

// markDeleted checks the store first, since emptying etcd under a running API server also shows as deletions.
func (s *Session) markDeleted(ctx context.Context, host client.Object) error {
	if dispositionOf(host) == v1alpha1.DispositionDelete {
		return nil
	}
	if _, err := s.verifyCheckpoint(ctx); err != nil {
		return err
	}
	return s.setDisposition(ctx, host, v1alpha1.DispositionDelete)
}

// watchDeletions covers an object whose finalizers the tenant removed by force. One that
// is merely absent from a new list comes as a tombstone, which is no evidence.
func (s *Session) watchDeletions(kind translate.Kind) error {
	_, err := s.watched[kind].AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
		source, seen := object.(client.Object)
		if !seen {
			return
		}
		k := key{kind, source.GetNamespace(), source.GetName()}
		s.seenDeleted.swap(k, source.GetUID())
		s.hurry(k, 0)
	}})
	return err
}

func (s *Session) sawDeletion(k key, host client.Object) bool {
	uid := s.seenDeleted.get(k)
	return uid != "" && isCopyOf(k.kind, host, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: uid}})
}

// RemoveFinalizers is for a stopped session whose host objects are all being deleted.
func (s *Session) RemoveFinalizers(ctx context.Context) error {
	if !s.syncing.reached() {
		return nil // the API server may be another tenant's
	}
	var errs []error
	for _, kind := range dataKinds {
		for _, source := range listed[client.Object](s.watched[kind]) {
			errs = append(errs, s.removeFinalizer(ctx, source))
		}
	}
	return errors.Join(errs...)
}

// KeptClaims counts the host's claims that wait for the tenant to use them again.
func (s *Session) KeptClaims() (kept int) {
	for _, claim := range s.hostObjects(translate.Claim) {
		if dispositionOf(claim) == v1alpha1.DispositionKeep {
			kept++
		}
	}
	return kept
}
