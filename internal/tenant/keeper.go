package tenant

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	finalizer     = "narthex.dev/tenant"
	probeInterval = 10 * time.Second
	// minInterval keeps a tenant that makes its sessions end from making its keeper spin.
	minInterval = 100 * time.Millisecond
)

// The reasons of a Tenant's Ready condition.
const (
	reasonSyncing = "Syncing"
	// reasonInvalid is for the operator's own mistakes.
	reasonInvalid     = "Invalid"
	reasonUnreachable = "Unreachable"
	reasonUnsupported = "Unsupported"
	reasonReading     = "Reading"
	reasonTooLarge    = "TooLarge"
	reasonOnHold      = "OnHold"
	reasonMissing     = "MissingObjects"
)

// keeper looks after one Tenant, in a goroutine of its own, so that one that hangs delays no other.
type keeper struct {
	*leader
	name    string
	changed chan struct{}

	session   *syncer.Session
	discovery *discovery.DiscoveryClient
	// version stands for everything that the session was made from.
	version string
	// store is that of the Tenant storeOf. It may be ahead of the status.
	store   syncer.Store
	storeOf types.UID
	// tooLarge is why the tenant is not read again before readAt.
	tooLarge error
	readAt   time.Time
}

// trouble is a reason for Ready to be false.
type trouble struct {
	reason string
	error
}

func (k *keeper) wake() {
	select {
	case k.changed <- struct{}{}:
	default:
	}
}

func (k *keeper) run(ctx context.Context, retire func(*keeper) bool) {
	defer k.pause()
	for {
		pause, t := wait.Jitter(probeInterval, 0.2), &v1alpha1.Tenant{}
		soonest := time.After(minInterval)
		if err := k.cached.Get(ctx, client.ObjectKey{Name: k.name}, t); err != nil {
			k.pause()
			k.gauges.remove(k.name)
			if apierrors.IsNotFound(err) && retire(k) {
				return
			}
		} else if settled, err := k.tend(ctx, t); err != nil || !settled {
			pause = probeInterval / 20
			if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
				k.log.Error("could not look after a tenant", "tenant", k.name, "error", err)
			}
		}
		<-soonest
		select {
		case <-ctx.Done():
			return
		case <-k.changed:
		case <-time.After(pause):
		}
	}
}

func (k *keeper) pause() {
	if k.session != nil {
		k.session.Stop()
		k.store = k.session.Store()
	}
	k.session = nil
}

// patchOf writes only what has changed, so that the fields of a newer release survive a rollback.
func patchOf(t *v1alpha1.Tenant) client.Patch {
	return client.MergeFromWithOptions(t.DeepCopy(), client.MergeFromWithOptimisticLock{})
}

func (k *keeper) tend(ctx context.Context, t *v1alpha1.Tenant) (settled bool, err error) {
	if t.DeletionTimestamp != nil {
		return true, k.release(ctx, t)
	}
	if patch := patchOf(t); controllerutil.AddFinalizer(t, finalizer) {
		if err := k.host.Live.Patch(ctx, t, patch); err != nil {
			return false, err
		}
	}
	before := t.DeepCopy()
	if t.Status.Origin == "" {
		if t.Status.Origin, err = k.findOrigin(ctx, t); err != nil {
			return false, err
		}
	}
	problem := k.keepSession(ctx, t)
	ready := k.report(t, problem)
	if !equality.Semantic.DeepEqual(before.Status, t.Status) {
		err = k.host.Live.Status().Patch(ctx, t, patchOf(before))
	}
	return ready.Reason != reasonReading, err
}

// findOrigin lets a Tenant that is deleted and applied again take back what it left. If its
// API server is another one, the session puts it on hold.
func (k *keeper) findOrigin(ctx context.Context, t *v1alpha1.Tenant) (string, error) {
	if t.Spec.Adopt != "" {
		return t.Spec.Adopt, nil
	}
	var left corev1.NamespaceList
	if err := k.host.Live.List(ctx, &left, client.MatchingLabels{v1alpha1.TenantLabel: t.Name}); err != nil {
		return "", fmt.Errorf("looking for an earlier Tenant's namespaces: %w", err)
	}
	origin, newest := string(t.UID), time.Time{}
	for _, namespace := range left.Items {
		if value := namespace.Annotations[translate.OriginAnnotation]; value != "" && namespace.DeletionTimestamp == nil &&
			namespace.CreationTimestamp.After(newest) {
			origin, newest = value, namespace.CreationTimestamp.Time
		}
	}
	return origin, nil
}

// report fills in the status and the metrics, and returns the Ready condition. problem may be nil.
func (k *keeper) report(t *v1alpha1.Tenant, problem *trouble) metav1.Condition {
	ready := metav1.Condition{Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse, ObservedGeneration: t.Generation}
	var missing []string
	var reserved *metav1.Condition
	if k.session != nil {
		k.store, missing, reserved = k.session.Store(), k.session.Missing(), k.session.RangeCondition()
		t.Status.Used, t.Status.Quota = k.session.Usage()
	}
	was := meta.FindStatusCondition(t.Status.Conditions, syncer.ConditionRangeReserved)
	switch {
	case problem != nil:
		ready.Reason, ready.Message = problem.reason, problem.Error()
	case len(missing) > 0:
		ready.Reason, ready.Message = reasonMissing, fmt.Sprintf("%d host objects cannot be put back, such as %s", len(missing), missing[0])
	case reserved != nil && reserved.Reason == syncer.ReasonReserving && (was == nil || was.Reason == syncer.ReasonReserving):
		ready.Reason, ready.Message = reasonReading, "the Service range is being reserved"
	default:
		ready.Status, ready.Reason = metav1.ConditionTrue, reasonSyncing
		if kept := k.session.KeptClaims(); kept > 0 {
			ready.Message = fmt.Sprintf("%d kept claims wait to be used again; on the host they have the label %s=%s",
				kept, v1alpha1.DispositionLabel, v1alpha1.DispositionKeep)
		}
	}
	ready.Message = fmt.Sprintf("%.500s", ready.Message)
	meta.SetStatusCondition(&t.Status.Conditions, ready)
	if reserved != nil {
		reserved.ObservedGeneration = t.Generation
		meta.SetStatusCondition(&t.Status.Conditions, *reserved)
	} else {
		meta.RemoveStatusCondition(&t.Status.Conditions, syncer.ConditionRangeReserved)
	}
	if t.Status.Cluster = string(k.store.Cluster); !k.store.Checkpoint.IsZero() {
		t.Status.Checkpoint = new(metav1.NewMicroTime(k.store.Checkpoint))
	}
	k.gauges.set(k.name, ready.Status == metav1.ConditionTrue, t.Status.Hold != nil, len(missing))
	return ready
}

// release keeps the host namespaces, with their pods and claims, unless told otherwise.
func (k *keeper) release(ctx context.Context, t *v1alpha1.Tenant) error {
	session := k.session
	k.pause()
	deletes, err := k.deletesNamespaces(ctx, t)
	if err != nil {
		return err
	}
	if deletes {
		if err := k.deleteNamespaces(ctx, t); err != nil {
			return err
		}
		k.removeFinalizers(ctx, session)
	}
	if patch := patchOf(t); controllerutil.RemoveFinalizer(t, finalizer) {
		return client.IgnoreNotFound(k.host.Live.Patch(ctx, t, patch))
	}
	return nil
}

// deletesNamespaces follows the deletion policy only if somebody deleted this very Tenant, and the namespaces are its own.
func (k *keeper) deletesNamespaces(ctx context.Context, t *v1alpha1.Tenant) (bool, error) {
	neverSyncedWithThem := t.Status.Cluster == "" && t.Spec.Adopt == "" && translate.Origin(t) != string(t.UID)
	if t.Spec.DeletionPolicy != "Delete" || neverSyncedWithThem {
		return false, nil
	}
	err := crds.Tenants.Check(ctx, k.host.Live)
	if errors.Is(err, crds.ErrMissing) {
		return false, nil
	}
	return err == nil, err
}

func (k *keeper) deleteNamespaces(ctx context.Context, t *v1alpha1.Tenant) error {
	var namespaces corev1.NamespaceList
	own := client.MatchingLabels{translate.IDLabel: translate.ID(t), v1alpha1.TenantLabel: t.Name}
	if err := k.host.Live.List(ctx, &namespaces, own); err != nil {
		return err
	}
	var errs []error
	for _, namespace := range namespaces.Items {
		if namespace.DeletionTimestamp == nil {
			errs = append(errs, client.IgnoreNotFound(k.host.Live.Delete(ctx, &namespace, client.Preconditions{UID: &namespace.UID})))
		}
	}
	return errors.Join(errs...)
}

// removeFinalizers does not hold up the deletion, since the control plane often goes first. session may be nil.
func (k *keeper) removeFinalizers(ctx context.Context, session *syncer.Session) {
	if session == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, probeInterval)
	defer cancel()
	if err := session.RemoveFinalizers(ctx); err != nil {
		k.log.Info("could not remove the finalizers in a deleted tenant", "tenant", k.name, "error", err)
	}
}
