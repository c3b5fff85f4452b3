package admission

import (
	"context"
	"sync/atomic"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

type requestQueue = workqueue.TypedRateLimitingInterface[reconcile.Request]

// trigger is the source of a controller that reconciles one thing, whichever object has changed.
// It outlives the controller, so the informers need no new handler for each term.
type trigger struct {
	queue atomic.Pointer[requestQueue]
}

// Start implements source.Source.
func (t *trigger) Start(ctx context.Context, queue requestQueue) error {
	t.queue.Store(&queue)
	context.AfterFunc(ctx, func() { t.queue.CompareAndSwap(&queue, nil) })
	t.fire()
	return nil
}

// fire does nothing between terms.
func (t *trigger) fire() {
	if queue := t.queue.Load(); queue != nil {
		(*queue).Add(reconcile.Request{})
	}
}

// String names the source in the log.
func (*trigger) String() string { return "changes in the cache" }
