package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
)

const (
	// mostStatusWrites keeps a long run of writes from delaying the next registration.
	mostStatusWrites = 50
	// soon is for work that is left over, or that lost a race with another writer.
	soon             = 20 * time.Millisecond
	longestEventNote = 1000
)

// registrar keeps the webhook configurations in step with the policies, and only
// then marks the policies Ready. Only the leader runs it.
type registrar struct {
	client   client.Client
	events   events.EventRecorder
	policies *store.Store
	synced   func() bool
	endpoint registration.Endpoint
	secret   client.ObjectKey
}

func (r *registrar) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	secret := &corev1.Secret{}
	if err := r.client.Get(ctx, r.secret, secret); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("reading the certificate: %w", err)
	}
	keyring := certs.FromSecret(secret)
	// Registering part of the policies would let the pods of the rest through.
	if !r.synced() || !keyring.Usable() {
		return reconcile.Result{RequeueAfter: 5 * soon}, nil
	}
	entries, now := r.policies.Entries(), time.Now()
	registerErr := r.register(ctx, keyring.Bundle(), entries, now)
	if apierrors.IsConflict(registerErr) {
		return reconcile.Result{RequeueAfter: soon}, nil
	}
	finished, err := r.report(ctx, entries, registerErr, now)
	if err := errors.Join(registerErr, err); err != nil {
		return reconcile.Result{}, err
	}
	if !finished {
		return reconcile.Result{RequeueAfter: soon}, nil
	}
	var result reconcile.Result
	for _, entry := range entries {
		if until := entry.SuspendedUntil(now); !until.IsZero() {
			result.RequeueAfter = min(cmp.Or(result.RequeueAfter, until.Sub(now)), until.Sub(now))
		}
	}
	return result, nil
}

func (r *registrar) register(ctx context.Context, bundle []byte, entries []store.Entry, now time.Time) error {
	current, err := registration.Read(ctx, r.client)
	if err != nil {
		return err
	}
	records := make([]store.Record, len(entries))
	for i, entry := range entries {
		records[i] = entry.Record
	}
	endpoint := r.endpoint
	endpoint.CABundle = bundle
	desired, err := current.Desired(ctx, r.client, endpoint, records, now)
	if err != nil {
		return err
	}
	return current.Update(ctx, r.client, desired)
}

// report writes the statuses that are out of date, and says whether it got to them all.
func (r *registrar) report(ctx context.Context, entries []store.Entry, registerErr error, now time.Time) (finished bool, err error) {
	var errs []error
	writes := 0
	for _, entry := range entries {
		status := statusOf(entry, registerErr, now)
		if sameStatus(status, entry.Status) {
			continue
		}
		if writes++; writes > mostStatusWrites {
			break
		}
		object, err := entry.WithStatus(status)
		if err == nil {
			err = r.client.Status().Update(ctx, object)
		}
		switch {
		case err == nil:
			r.announce(entry, status)
		case !apierrors.IsConflict(err) && !apierrors.IsNotFound(err): // the watch brings those back
			errs = append(errs, fmt.Errorf("updating the status of PodPolicy %s: %w", entry.Loaded.Name, err))
		}
	}
	return writes <= mostStatusWrites, errors.Join(errs...)
}

// sameStatus leaves out the copy of the spec, whose generation stands for it.
func sameStatus(a, b v1alpha1.PodPolicyStatus) bool {
	generation := func(r *v1alpha1.Revision) int64 { return ptr.Deref(r, v1alpha1.Revision{}).Generation }
	return a.ObservedGeneration == b.ObservedGeneration && generation(a.LastGood) == generation(b.LastGood) &&
		equality.Semantic.DeepEqual(a.Conditions, b.Conditions)
}

func (r *registrar) announce(entry store.Entry, status v1alpha1.PodPolicyStatus) {
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	was := meta.FindStatusCondition(entry.Status.Conditions, v1alpha1.ConditionReady)
	if was != nil && was.Reason == ready.Reason && was.ObservedGeneration == ready.ObservedGeneration {
		return
	}
	kind := corev1.EventTypeWarning
	if ready.Status == metav1.ConditionTrue {
		kind = corev1.EventTypeNormal
	}
	r.events.Eventf(entry.Object, nil, kind, ready.Reason, "Register", "%s", truncate(ready.Message, longestEventNote))
}
