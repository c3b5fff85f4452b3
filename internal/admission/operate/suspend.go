package operate

import (
	"context"
	"errors"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/policy"
)

// maxSuspensions is the CRD's limit.
const maxSuspensions = 10

// ErrNotSuspended is what Resume returns for a policy that is in force.
var ErrNotSuspended = errors.New("the policy is not suspended")

// Suspend switches a policy off for a while, in place of any suspension that it has.
func Suspend(
	ctx context.Context, c client.Client, catalog *policy.Catalog, name string, duration time.Duration, reason string,
) (v1alpha1.Suspension, error) {
	var suspension v1alpha1.Suspension
	err := editSuspensions(ctx, c, catalog, name, func(status *v1alpha1.PodPolicyStatus, user string, now time.Time) error {
		if current := status.SuspensionAt(now); current != nil {
			current.Until = metav1.NewTime(now)
		}
		// Stored times have whole seconds; round up so that none is lost.
		until := now.Add(duration + time.Second - 1).Truncate(time.Second)
		suspension = v1alpha1.Suspension{From: metav1.NewTime(now), Until: metav1.NewTime(until), By: user, Reason: reason}
		status.Suspensions = append(status.Suspensions[max(0, len(status.Suspensions)-maxSuspensions+1):], suspension)
		return nil
	})
	return suspension, err
}

// Resume ends a policy's suspension now.
func Resume(ctx context.Context, c client.Client, catalog *policy.Catalog, name string) error {
	return editSuspensions(ctx, c, catalog, name, func(status *v1alpha1.PodPolicyStatus, user string, now time.Time) error {
		current := status.SuspensionAt(now)
		if current == nil {
			return ErrNotSuspended
		}
		current.Until, current.ResumedBy = metav1.NewTime(now), user
		return nil
	})
}

type statusEdit func(status *v1alpha1.PodPolicyStatus, user string, now time.Time) error

func editSuspensions(ctx context.Context, c client.Client, catalog *policy.Catalog, name string, edit statusEdit) error {
	review := &authenticationv1.SelfSubjectReview{}
	if err := c.Create(ctx, review); err != nil {
		return fmt.Errorf("asking the API server who you are: %w", err)
	}
	if err := retry.RetryOnConflict(conflictBackoff, func() error {
		object := store.NewObject()
		if err := c.Get(ctx, client.ObjectKey{Name: name}, object); err != nil {
			return err
		}
		record, err := store.Read(object)
		if err != nil {
			return err
		}
		if err := edit(&record.Status, review.Status.UserInfo.Username, time.Now()); err != nil {
			return err
		}
		if object, err = record.WithStatus(v1alpha1.PodPolicyStatus{Suspensions: record.Status.Suspensions}); err != nil {
			return err
		}
		return c.Status().Update(ctx, object)
	}); err != nil {
		return err
	}
	// If Narthex is down, nobody else will stop the API server from calling it.
	if _, err := Repair(ctx, c, catalog); err != nil && !errors.Is(err, ErrNeverRegistered) && !apierrors.IsNotFound(err) {
		return fmt.Errorf("the change is recorded, but takes effect only once Narthex is up: %w", err)
	}
	return nil
}
