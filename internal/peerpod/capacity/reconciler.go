package capacity

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const workers = 4

// Reconciler advertises, repairs and withdraws each node's capacity.
type Reconciler struct {
	Client  client.Client
	Backoff workqueue.TypedRateLimiter[reconcile.Request]
}

// SetupWithManager adds the controller.
func (r Reconciler) SetupWithManager(mgr manager.Manager) error {
	return builder.ControllerManagedBy(mgr).Named("capacity").
		For(&corev1.Node{}).
		Watches(&v1alpha1.VMPool{}, handler.EnqueueRequestsFromMapFunc(r.allNodes),
			builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, RateLimiter: r.Backoff}).
		Complete(r)
}

func (r Reconciler) allNodes(ctx context.Context, _ client.Object) (requests []reconcile.Request) {
	var nodes corev1.NodeList
	_ = r.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy) // it fails only while the cache stops
	for i := range nodes.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&nodes.Items[i])})
	}
	return requests
}

// Reconcile implements reconcile.Reconciler.
func (r Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	node, pools := &corev1.Node{}, &v1alpha1.VMPoolList{}
	if err := r.Client.Get(ctx, req.NamespacedName, node); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if err := r.Client.List(ctx, pools); err != nil {
		return reconcile.Result{}, err
	}
	patch := Patch(node, pools.Items)
	if patch == nil {
		return reconcile.Result{}, nil
	}
	err := r.Client.Status().Patch(ctx, node, patch)
	if apierrors.IsConflict(err) {
		return reconcile.Result{}, nil // the watch delivers the newer node
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}
