package vm

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// obsolete says why nobody needs a record's VM any more, or is empty. A cache may not
// have seen a new pod yet, so the API server has the last word.
func (c *Controller) obsolete(ctx context.Context, record *v1alpha1.PodVM) (reason string, err error) {
	var siblings v1alpha1.PodVMList
	if err := c.Cached.List(ctx, &siblings, client.MatchingFields{ByPod: string(record.Spec.Pod.UID)}); err != nil {
		return "", err
	}
	if slices.ContainsFunc(siblings.Items, func(other v1alpha1.PodVM) bool {
		return other.Spec.Pod == record.Spec.Pod && other.Spec.NodeName == record.Spec.NodeName &&
			cmp.Or(other.Spec.RequestedAt.Compare(record.Spec.RequestedAt.Time), cmp.Compare(other.Name, record.Name)) > 0
	}) {
		return "its pod has a newer sandbox", nil
	}
	if reason, err = abandoned(ctx, c.Cached, record); reason == "" {
		return "", err
	}
	return abandoned(ctx, c.Live, record)
}

func podKey(record *v1alpha1.PodVM) client.ObjectKey {
	return client.ObjectKey{Namespace: record.Spec.Pod.Namespace, Name: record.Spec.Pod.Name}
}

func abandoned(ctx context.Context, reader client.Reader, record *v1alpha1.PodVM) (string, error) {
	pod, node := &corev1.Pod{}, &corev1.Node{}
	switch err := reader.Get(ctx, podKey(record), pod); {
	case apierrors.IsNotFound(err) || err == nil && pod.UID != record.Spec.Pod.UID:
		return "its pod is gone", nil
	case err != nil:
		return "", err
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return "its pod has finished", nil
	}
	switch err := reader.Get(ctx, client.ObjectKey{Name: record.Spec.NodeName}, node); {
	case apierrors.IsNotFound(err):
		return "its node is gone", nil
	case err == nil && record.Status.NodeBootID != "" && node.Status.NodeInfo.BootID != record.Status.NodeBootID:
		return "its node has rebooted", nil
	default:
		return "", err
	}
}
