package vm

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// trackedRecord is a PodVM beside its stored version, so that a write can send only the difference.
// Writing a whole PodVM would drop the fields that a newer release has stored.
type trackedRecord struct {
	*v1alpha1.PodVM
	stored *v1alpha1.PodVM
}

func (c *Controller) readRecord(ctx context.Context, key client.ObjectKey) (*trackedRecord, error) {
	record := &v1alpha1.PodVM{}
	if err := c.Live.Get(ctx, key, record); err != nil {
		return nil, err
	}
	return &trackedRecord{PodVM: record, stored: record.DeepCopy()}, nil
}

// changes fails with a conflict if anyone else has written the record since it was read.
func (r *trackedRecord) changes() client.Patch {
	return client.MergeFromWithOptions(r.stored, client.MergeFromWithOptimisticLock{})
}

func (c *Controller) patchStatus(ctx context.Context, record *trackedRecord) error {
	if err := c.Live.Status().Patch(ctx, record.PodVM, record.changes()); err != nil {
		return err
	}
	record.stored = record.DeepCopy()
	return nil
}

func (c *Controller) patchFinalizers(ctx context.Context, record *trackedRecord) error {
	if err := c.Live.Patch(ctx, record.PodVM, record.changes()); err != nil {
		return err
	}
	record.stored = record.DeepCopy()
	return nil
}
