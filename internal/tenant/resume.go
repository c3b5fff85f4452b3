package tenant

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// ErrHoldChanged means that the hold changed after the operator decided, so the decision has not been applied.
var ErrHoldChanged = errors.New("other objects differ now, so the tenant is still on hold")

// Resume gives the syncer the operator's decision on t's hold, and waits until the syncer has applied it.
func Resume(ctx context.Context, c client.Client, t *v1alpha1.Tenant, disposition v1alpha1.Disposition) error {
	hold, decided := t.Status.Hold, t.DeepCopy()
	metav1.SetMetaDataAnnotation(&decided.ObjectMeta, v1alpha1.ResumeAnnotation, hold.Decision(disposition))
	if err := c.Patch(ctx, decided, client.MergeFrom(t)); err != nil {
		return err
	}
	err := wait.PollUntilContextCancel(ctx, 250*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		latest := &v1alpha1.Tenant{}
		if err := c.Get(ctx, client.ObjectKeyFromObject(t), latest); err != nil {
			return false, err
		}
		if decided = latest; latest.Status.Hold != nil && latest.Status.Hold.ID != hold.ID {
			return false, ErrHoldChanged
		}
		return latest.Status.Hold == nil, nil
	})
	if ready := meta.FindStatusCondition(decided.Status.Conditions, v1alpha1.ConditionReady); wait.Interrupted(err) && ready != nil {
		return fmt.Errorf("the decision is stored, but the syncer has not applied it yet: %s: %s", ready.Reason, ready.Message)
	}
	return err
}
