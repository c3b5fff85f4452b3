package vm

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// trackedPodVM is a PodVM and a copy of its stored version, so that a write can send only the difference.
// Writing a whole PodVM would drop the fields that a newer release has stored.
type trackedPodVM struct {
	*v1alpha1.PodVM
	stored *v1alpha1.PodVM
}

func (r *Reconciler) getPodVM(ctx context.Context, key client.ObjectKey) (*trackedPodVM, error) {
	podVM := &v1alpha1.PodVM{}
	if err := r.Live.Get(ctx, key, podVM); err != nil {
		return nil, err
	}
	return &trackedPodVM{PodVM: podVM, stored: podVM.DeepCopy()}, nil
}

// patch returns the difference. Applying it fails with a conflict if anyone else has written the PodVM since it was read.
func (t *trackedPodVM) patch() client.Patch {
	return client.MergeFromWithOptions(t.stored, client.MergeFromWithOptimisticLock{})
}

func (r *Reconciler) patchStatus(ctx context.Context, podVM *trackedPodVM) error {
	if err := r.Live.Status().Patch(ctx, podVM.PodVM, podVM.patch()); err != nil {
		return err
	}
	podVM.stored = podVM.DeepCopy()
	return nil
}

func (r *Reconciler) patchFinalizers(ctx context.Context, podVM *trackedPodVM) error {
	if err := r.Live.Patch(ctx, podVM.PodVM, podVM.patch()); err != nil {
		return err
	}
	podVM.stored = podVM.DeepCopy()
	return nil
}
