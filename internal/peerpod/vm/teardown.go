package vm

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
)

// tearDown frees the slot once the VM is surely gone. A record that nobody has
// deleted then stays as Failed, to say why.
func (c *Controller) tearDown(ctx context.Context, record *trackedRecord) (time.Duration, error) {
	if mayHaveVM(record.PodVM) {
		if err := c.enter(ctx, record, v1alpha1.VMDeleting, record.Status.Message); err != nil {
			return 0, err
		}
		if pause, err := c.removeVM(ctx, record.PodVM); pause > 0 || err != nil {
			return pause, err
		}
	}
	if record.Status.Phase.Counts() {
		if err := c.closeIntent(ctx, record.PodVM); err != nil {
			return 0, err
		}
	}
	if err := c.Live.Delete(ctx, c.secretOf(record.PodVM)); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if record.DeletionTimestamp == nil {
		record.Status.Address = ""
		return 0, c.enter(ctx, record, v1alpha1.VMFailed, record.Status.Message)
	}
	if !controllerutil.RemoveFinalizer(record, v1alpha1.VMFinalizer) {
		return 0, nil
	}
	return c.PollInterval, client.IgnoreNotFound(c.patchFinalizers(ctx, record))
}

// mayHaveVM is false for a record whose every call to the cloud has surely made nothing.
func mayHaveVM(record *v1alpha1.PodVM) bool {
	return record.Status.Phase.Counts() && record.Status.UnsureUntil != nil
}

// removeVM returns no pause and no error when the VM is gone.
func (c *Controller) removeVM(ctx context.Context, record *v1alpha1.PodVM) (time.Duration, error) {
	// The doubt must have ended before the cloud is asked, not while it answers.
	doubt, key := unsureFor(record), string(record.UID)
	cloud, err := c.cloudOf(ctx, record)
	if err == nil {
		err = cloud.delete(ctx, key)
	}
	var vm provider.VM
	if err == nil {
		vm, _, err = cloud.get(ctx, record)
	}
	switch {
	case errors.Is(err, provider.ErrNotFound):
		return min(max(doubt, 0), 10*c.PollInterval), nil
	case err != nil:
		c.tell(record, corev1.EventTypeWarning, "VMDeleteFailed", "The VM could not be deleted yet, and keeps its slot: "+err.Error())
		return 0, err
	case vm.State == provider.Gone:
		return 0, nil
	default:
		return c.PollInterval, nil
	}
}
