package certs

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// maxRequeueDelay bounds the wait for the next step, since a timer does not run while a machine is suspended.
const maxRequeueDelay = time.Hour

// Rotator keeps the Secret's keyring valid. Only the leader runs it.
type Rotator struct {
	Client    client.Client
	Namespace string
	Settings  Settings
	Holder    *Holder
	Clock     clock.PassiveClock
	// Trusted returns the bundle that the webhook configurations hold.
	Trusted func(context.Context) ([]byte, error)
}

// Reconcile takes one step of a rotation.
func (r *Rotator) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	secret := &corev1.Secret{}
	secret.Namespace, secret.Name = r.Namespace, SecretName
	if err := r.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, fmt.Errorf("reading the certificate: %w", err)
	}
	keyring := FromSecret(secret)
	if !keyring.Usable() {
		// People delete a Secret to rotate it. The replicas still serve the old
		// certificate, so rotate from there instead of breaking their requests.
		keyring, _ = r.Holder.Keyring()
		keyring.Requested = true
	}
	trusted, err := r.Trusted(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	keyring, wait, err := keyring.Advance(r.Settings, trusted, r.Clock.Now())
	if err != nil {
		return reconcile.Result{}, err
	}
	updated := secret.DeepCopy()
	keyring.store(updated)
	switch {
	case secret.ResourceVersion == "":
		err = r.Client.Create(ctx, updated)
	case !equality.Semantic.DeepEqual(secret, updated):
		err = r.Client.Update(ctx, updated)
	default:
		return reconcile.Result{RequeueAfter: min(wait, maxRequeueDelay)}, nil
	}
	// After a conflict too, the watch brings the newer Secret and the next step.
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		return reconcile.Result{}, fmt.Errorf("storing the certificate: %w", err)
	}
	log.FromContext(ctx).Info("advanced the keyring", "pending", keyring.Next.Cert != nil, "retiring", keyring.Previous != nil)
	return reconcile.Result{}, nil
}
