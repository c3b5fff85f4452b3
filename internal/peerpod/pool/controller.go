// Package pool looks after each VMPool: its RuntimeClass, its status, the sweep of
// its cloud, and its deletion.
package pool

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/queue"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

// refresh is how often the counts in a status are renewed. They are not written
// with each change, so that a busy queue is not also a busy pool.
const refresh = time.Second

// Controller reconciles VMPools.
type Controller struct {
	Live   client.Client
	Cached client.Reader
	Books  *queue.Books
	Clouds *vm.Clouds
	Events events.EventRecorder
	// Admits reports whether the API server sends the pods of a class to Narthex.
	Admits        func(ctx context.Context, class string) (bool, error)
	SweepInterval time.Duration

	mu     sync.Mutex
	visits map[string]*visit
}

// Reconcile implements reconcile.Reconciler.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	pool := &v1alpha1.VMPool{}
	if err := c.Cached.Get(ctx, req.NamespacedName, pool); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	err := c.tend(ctx, pool)
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: refresh}, nil
}

func (c *Controller) tend(ctx context.Context, pool *v1alpha1.VMPool) error {
	if stored := pool.DeepCopy(); pool.DeletionTimestamp == nil && controllerutil.AddFinalizer(pool, v1alpha1.VMFinalizer) {
		if err := c.Live.Patch(ctx, pool, changesSince(stored)); err != nil {
			return err
		}
	}
	var nodes corev1.NodeList
	if err := c.Cached.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	stored, status := pool.DeepCopy(), &pool.Status
	unknown, _ := c.Books.UnknownVMs(pool.Name)
	status.UnknownVMs = int32(len(unknown))
	used, waiting := c.Books.Usage(pool.Name)
	status.ObservedGeneration, status.Used, status.Waiting, status.Nodes = pool.Generation, used, int32(waiting), 0
	for i := range nodes.Items {
		if capacity.Carries(pool, &nodes.Items[i]) {
			status.Nodes++
		}
	}
	reason, problem := "Invalid", sizing.Validate(pool).ToAggregate()
	var trouble error
	switch {
	case pool.DeletionTimestamp != nil:
		reason, trouble = "Deleting", c.retire(ctx, pool, nodes.Items)
		if trouble == nil {
			controllerutil.RemoveFinalizer(pool, v1alpha1.VMFinalizer)
			return c.Live.Patch(ctx, pool, changesSince(stored))
		}
	case problem != nil:
		trouble = problem
		_ = c.visitCloud(ctx, pool) // its VMs are still to be counted and swept
	default:
		reason, trouble = "Incomplete", c.serve(ctx, pool)
	}
	setCondition(pool, v1alpha1.ConditionReady, reason, trouble)
	if equality.Semantic.DeepEqual(&stored.Status, status) {
		return nil
	}
	return c.Live.Status().Patch(ctx, pool, changesSince(stored))
}

// changesSince sends only the difference. Writing a whole object would drop the fields that a newer release has stored.
func changesSince(stored client.Object) client.Patch {
	return client.MergeFromWithOptions(stored, client.MergeFromWithOptimisticLock{})
}

func (c *Controller) serve(ctx context.Context, pool *v1alpha1.VMPool) error {
	admits, admission := c.Admits(ctx, pool.Spec.RuntimeClassName)
	if admission == nil && !admits {
		admission = errors.New("the API server does not send the class's pods to Narthex yet")
	}
	// Until the class exists no pod can have it, so none slips past admission.
	class := c.provideClass(ctx, pool, admits)
	cloud := c.visitCloud(ctx, pool)
	setCondition(pool, v1alpha1.ConditionAdmission, "NotRegistered", admission)
	setCondition(pool, v1alpha1.ConditionRuntimeClass, "Unavailable", class)
	setCondition(pool, v1alpha1.ConditionProvider, "Unavailable", cloud)
	return errors.Join(admission, class, cloud)
}

func setCondition(pool *v1alpha1.VMPool, kind, reason string, trouble error) {
	condition := metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: "Ready", ObservedGeneration: pool.Generation}
	if trouble != nil {
		condition.Status = metav1.ConditionFalse
		condition.Reason = reason
		condition.Message = fmt.Sprintf("%.2000s", strings.ReplaceAll(trouble.Error(), "\n", "; "))
	}
	meta.SetStatusCondition(&pool.Status.Conditions, condition)
}

// retire says what a deleted pool still waits for. It stops no pod.
func (c *Controller) retire(ctx context.Context, pool *v1alpha1.VMPool, nodes []corev1.Node) error {
	if held := pool.Status.Used.VMs - int64(pool.Status.UnknownVMs); held > 0 {
		return fmt.Errorf("%d pods or VMs still hold a slot; the pool goes when they have", held)
	}
	records, pools := &v1alpha1.PodVMList{}, &v1alpha1.VMPoolList{}
	if err := errors.Join(c.Live.List(ctx, records), c.Cached.List(ctx, pools)); err != nil {
		return err
	}
	for _, record := range records.Items {
		if record.Status.Pool == pool.Name && record.Status.Phase.Counts() {
			return fmt.Errorf("the VM of PodVM %s has not gone yet", record.Name)
		}
	}
	for i := range nodes {
		if capacity.Patch(&nodes[i], pools.Items) != nil {
			return fmt.Errorf("the capacity of %s has not been withdrawn yet", nodes[i].Name)
		}
	}
	if err := c.lastSweep(ctx, pool); err != nil {
		return err
	}
	if err := c.removeClass(ctx, pool); err != nil {
		return err
	}
	// The pool is the only way to them.
	if unknown, _ := c.Books.UnknownVMs(pool.Name); len(unknown) > 0 {
		return fmt.Errorf("%s; to leave them, remove the pool's finalizer", DescribeUnknown(len(unknown)))
	}
	return nil
}
