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

// ErrHoldChanged means that a decision no longer fits, and has not been applied.
var ErrHoldChanged = errors.New("other objects differ now, so the tenant is still on hold")

// Resume gives the syncer the operator's decision on t's hold, and waits until it has been taken up.
func Resume(ctx context.Context, c client.Client, t *v1alpha1.Tenant, disposition v1alpha1.Disposition) error {
	hold, decided := t.Status.Hold, t.DeepCopy()
	metav1.SetMetaDataAnnotation(&decided.ObjectMeta, v1alpha1.ResumeAnnotation, hold.Decision(disposition))
	if err := c.Patch(ctx, decided, client.MergeFrom(t)); err != nil {
		return err
	}
	err := wait.PollUntilContextCancel(ctx, 250*time.Millisecond, false, func(ctx context.Context) (bool, error) {
		now := &v1alpha1.Tenant{}
		if err := c.Get(ctx, client.ObjectKeyFromObject(t), now); err != nil {
			return false, err
		}
		if decided = now; now.Status.Hold != nil && now.Status.Hold.ID != hold.ID {
			return false, ErrHoldChanged
		}
		return now.Status.Hold == nil, nil
	})
	if ready := meta.FindStatusCondition(decided.Status.Conditions, v1alpha1.ConditionReady); wait.Interrupted(err) && ready != nil {
		return fmt.Errorf("the decision is stored, but the syncer has not taken it up yet: %s: %s", ready.Reason, ready.Message)
	}
	return err
}
