package live

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout"
)

// progress is a workload's status, whatever its kind.
type progress struct {
	// idle is set for a DaemonSet that no node suits.
	idle           bool
	ready, updated bool
}

func progressOf(ctx context.Context, c client.Reader, ref lockout.Ref) (progress, error) {
	object, err := get(ctx, c, ref)
	if err != nil {
		return progress{}, err
	}
	count := func(name string) int64 {
		value, _, _ := unstructured.NestedInt64(object.Object, "status", name)
		return value
	}
	current := count("observedGeneration") == object.GetGeneration()
	switch ref.Kind {
	case "DaemonSet":
		return progress{
			idle:    current && count("desiredNumberScheduled") == 0,
			ready:   count("numberReady") > 0,
			updated: current && count("updatedNumberScheduled") > 0,
		}, nil
	case "Deployment", "StatefulSet":
		return progress{ready: count("readyReplicas") > 0, updated: current && count("updatedReplicas") > 0}, nil
	default:
		return progress{ready: count("readyReplicas") > 0, updated: current}, nil
	}
}

// Nudge makes a workload's controller try again now, not after a backoff of up to
// 16 minutes. It writes only status, which leaves no trace and which few webhooks watch.
func Nudge(ctx context.Context, c client.Client, ref lockout.Ref) {
	targets := []lockout.Ref{ref}
	var sets appsv1.ReplicaSetList
	if ref.Kind == "Deployment" && c.List(ctx, &sets, client.InNamespace(ref.Namespace)) == nil {
		for _, set := range sets.Items {
			if owner := metav1.GetControllerOf(&set); owner != nil && owner.Name == ref.Name && *set.Spec.Replicas > 0 {
				targets = append(targets, lockout.Ref{Kind: "ReplicaSet", Namespace: set.Namespace, Name: set.Name})
			}
		}
	}
	for _, target := range targets {
		// If this fails, the controller's own retry is only later.
		_ = c.Status().Patch(ctx, stub(target), client.RawPatch(types.MergePatchType, []byte(`{"status":{"observedGeneration":0}}`)))
	}
}
