package vm

import (
	"context"
	"path"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// noPool names the workers of requests whose pool is unknown or gone.
const noPool = ""

// route says which pool's workers reconcile a request, and with what priority in their queue.
type route struct {
	pool     string
	priority int
}

// dispatcher is a reconciler that passes each request to the workers of its pool. Calls to a cloud can
// hang, and a controller has a fixed number of workers, so with shared workers one pool could stall all.
type dispatcher struct {
	mgr            manager.Manager
	name           string
	workersPerPool int
	pollInterval   time.Duration
	// routeOf must read only from the cache.
	routeOf    func(context.Context, reconcile.Request) route
	reconciler reconcile.Reconciler

	mu    sync.Mutex
	pools map[string]*poolWorkers
	// active holds the requests that are being reconciled, in any pool.
	active sync.Map
}

// poolWorkers is a controller that has no watches. The dispatcher fills its queue.
type poolWorkers struct {
	queue priorityqueue.PriorityQueue[reconcile.Request]
	stop  context.CancelFunc
}

// Reconcile implements reconcile.Reconciler. It never waits for a worker.
func (d *dispatcher) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	_, err := d.dispatch(ctx, req, nil)
	return reconcile.Result{}, err
}

// dispatch adds req to the queue of its pool, unless that is the queue that it came from.
func (d *dispatcher) dispatch(ctx context.Context, req reconcile.Request, from *poolWorkers) (moved bool, err error) {
	route := d.routeOf(ctx, req)
	// The pool is looked up under the lock, so that no workers are started after stopPool.
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mgr.GetCache().Get(ctx, client.ObjectKey{Name: route.pool}, &v1alpha1.VMPool{}, client.UnsafeDisableDeepCopy) != nil {
		route.pool = noPool
	}
	workers := d.pools[route.pool]
	if workers == nil {
		if workers, err = d.startPool(route.pool); err != nil {
			return false, err
		}
		d.pools[route.pool] = workers
	}
	if workers == from {
		return false, nil
	}
	workers.queue.AddWithOpts(priorityqueue.AddOpts{Priority: &route.priority}, req)
	return true, nil
}

// work runs on a pool's worker. A request may belong to another pool by the time that it is retried.
func (d *dispatcher) work(ctx context.Context, req reconcile.Request, workers *poolWorkers) (reconcile.Result, error) {
	if moved, err := d.dispatch(ctx, req, workers); moved || err != nil {
		return reconcile.Result{}, err
	}
	if _, busy := d.active.LoadOrStore(req, true); busy {
		return reconcile.Result{RequeueAfter: d.pollInterval}, nil // a worker of its previous pool has not finished
	}
	defer d.active.Delete(req)
	return d.reconciler.Reconcile(ctx, req)
}

func (d *dispatcher) startPool(pool string) (*poolWorkers, error) {
	name, workers := path.Join(d.name, pool), &poolWorkers{}
	c, err := controller.NewUnmanaged(name, controller.Options{
		Reconciler: reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			return d.work(ctx, req, workers)
		}),
		MaxConcurrentReconciles: d.workersPerPool,
		NewQueue: func(string, workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
			return workers.queue
		},
		Logger:             d.mgr.GetLogger(),
		SkipNameValidation: new(true), // a pool of this name may have existed before
	})
	if err != nil {
		return nil, err
	}
	workers.queue = priorityqueue.New(name, func(o *priorityqueue.Opts[reconcile.Request]) { o.RateLimiter = NewBackoff(d.pollInterval) })
	running, stop := context.WithCancel(context.Background())
	workers.stop = stop
	if err := d.mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
		defer context.AfterFunc(ctx, stop)()
		return c.Start(running)
	})); err != nil {
		workers.queue.ShutDown()
		return nil, err
	}
	return workers, nil
}

// stopPool stops the workers of a pool that is gone. The caller must enqueue their requests again.
func (d *dispatcher) stopPool(pool string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if workers := d.pools[pool]; workers != nil {
		workers.stop()
		delete(d.pools, pool)
	}
}

// NewBackoff returns the backoff of a request whose reconcile has failed.
func NewBackoff(pollInterval time.Duration) workqueue.TypedRateLimiter[reconcile.Request] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](pollInterval/2, 30*pollInterval)
}
