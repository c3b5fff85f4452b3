package vm

import (
	"context"
	"maps"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// noFieldSelectors lists PodVMs as Kubernetes 1.30 does.
type noFieldSelectors struct {
	client.Reader
	podVMs  []v1alpha1.PodVM
	intents []corev1.ConfigMap
}

func (r noFieldSelectors) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	if new(client.ListOptions).ApplyOptions(options).FieldSelector != nil {
		return apierrors.NewBadRequest("field label not supported: status.pool")
	}
	switch list := list.(type) {
	case *v1alpha1.PodVMList:
		list.Items = r.podVMs
	case *corev1.ConfigMapList:
		list.Items = r.intents
	}
	return nil
}

func TestSlotHoldersWithoutFieldSelectors(t *testing.T) {
	podVM := func(uid types.UID, pool string, phase v1alpha1.VMPhase) v1alpha1.PodVM {
		return v1alpha1.PodVM{ObjectMeta: metav1.ObjectMeta{UID: uid}, Status: v1alpha1.PodVMStatus{Pool: pool, Phase: phase}}
	}
	intent := func(uid types.UID) corev1.ConfigMap {
		return corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: intentName(uid), Labels: map[string]string{IntentLabel: intentOpen}},
			Data:       map[string]string{podVMKey: encodeForIntent(new(podVM(uid, "p", "")))},
		}
	}
	holders, err := slotHolders(t.Context(), noFieldSelectors{
		podVMs: []v1alpha1.PodVM{
			podVM("pending", "p", v1alpha1.VMPending), podVM("reserved", "p", v1alpha1.VMReserved), podVM("running", "p", v1alpha1.VMRunning),
			podVM("deleting", "p", v1alpha1.VMDeleting), podVM("failed", "p", v1alpha1.VMFailed), podVM("elsewhere", "q", v1alpha1.VMRunning),
		},
		intents: []corev1.ConfigMap{intent("running"), intent("removed-by-force")},
	}, "p", "secrets")
	want := []types.UID{"deleting", "removed-by-force", "reserved", "running"}
	if got := slices.Sorted(maps.Keys(holders)); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want %v", got, err, want)
	}
}
