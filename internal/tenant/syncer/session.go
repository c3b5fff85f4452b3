package syncer

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// workers bounds the requests that one tenant has under way, on either side.
	workers = 4
	// stepTimeout bounds one object's turn, so that a stalled API server frees its workers.
	stepTimeout  = 30 * time.Second
	scanInterval = 10 * time.Minute
	// urgent goes before the rest: deletions and token renewals.
	urgent = 1
)

const (
	namespaceKind translate.Kind = "Namespace"
	podKind       translate.Kind = "Pod"
	serviceKind   translate.Kind = "Service"
	sliceKind     translate.Kind = "EndpointSlice"
	nodeKind      translate.Kind = "Node"
	classKind     translate.Kind = "StorageClass"
)

// key names an object as the tenant does. One key serves both directions, so they cannot race.
type key struct {
	kind            translate.Kind
	namespace, name string
}

func (k key) inTenant() client.ObjectKey {
	return client.ObjectKey{Namespace: k.namespace, Name: k.name}
}

// Session syncs one tenant, as it was configured when the session began.
type Session struct {
	host   *Host
	tenant *translate.Tenant
	// live reads from the tenant's API server.
	live    client.Client
	watched map[translate.Kind]cache.SharedIndexInformer
	queue   priorityqueue.PriorityQueue[key]
	events  record.EventRecorder
	quota   *quota

	// These spare requests, and may be lost.
	prepared  table[string, *sync.Mutex]
	guarded   table[string, bool]
	copied    table[key, string]
	pods      table[key, podNotes]
	told      table[key, string]
	dataLocks [16]sync.Mutex
	// placing keeps a node from being removed while a pod is bound to it.
	placing   sync.RWMutex
	idleSince table[string, time.Time]

	synced chan struct{}
	stop   func()
}

// Clients are the ways to one tenant's API server.
type Clients struct {
	Typed    kubernetes.Interface
	Metadata metadata.Interface
	Live     client.Client
}

// Begin starts a session. It does nothing on either side until it has read the tenant.
func (h *Host) Begin(ctx context.Context, tenant *translate.Tenant, clients Clients) (*Session, error) {
	ctx, cancel := context.WithCancel(ctx)
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: clients.Typed.CoreV1().Events("")})
	s := &Session{
		host: h, tenant: tenant, live: clients.Live, quota: newQuota(tenant.Spec.Quota), synced: make(chan struct{}),
		events: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "narthex"}),
		queue: priorityqueue.New("tenant-"+tenant.Name, func(o *priorityqueue.Opts[key]) {
			o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[key](20*time.Millisecond, 15*time.Second)
		}),
	}
	var running sync.WaitGroup
	s.stop = sync.OnceFunc(func() {
		cancel()
		s.queue.ShutDown()
		running.Wait()
		h.register(tenant.ID, nil)
	})
	if err := s.watchTenant(clients); err != nil {
		s.stop()
		return nil, err
	}
	var synced []cache.InformerSynced
	for _, informer := range s.watched {
		running.Go(func() { informer.RunWithContext(ctx) })
		synced = append(synced, informer.HasSynced)
	}
	running.Go(func() {
		if !cache.WaitForCacheSync(ctx.Done(), synced...) {
			return
		}
		h.register(tenant.ID, s)
		s.recount()
		close(s.synced)
		for worker := range workers {
			running.Go(func() { s.work(ctx, worker) })
		}
		running.Go(func() { wait.UntilWithContext(ctx, s.renewLeases, leaseInterval) })
		wait.JitterUntilWithContext(ctx, s.scan, scanInterval, 0.5, true)
	})
	return s, nil
}

// Stop returns when the session has made its last request.
func (s *Session) Stop() { s.stop() }

// Usage returns what the tenant uses and may use. It is false until the tenant has been read.
func (s *Session) Usage() (used, most corev1.ResourceList, synced bool) {
	select {
	case <-s.synced:
		return s.quota.total(), s.quota.most, true
	default:
		return nil, s.quota.most, false
	}
}

// Objects counts what the session keeps of the tenant in memory.
func (s *Session) Objects() (count int) {
	for _, informer := range s.watched {
		count += len(informer.GetStore().ListKeys())
	}
	return count
}

func (s *Session) enqueue(k key) { s.queue.Add(k) }

func (s *Session) hurry(k key, after time.Duration) {
	s.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(urgent), After: after}, k)
}

func (s *Session) work(ctx context.Context, worker int) {
	var lastStep time.Duration
	for {
		s.host.turns.giveWay(ctx, worker, lastStep, s.queue.Len)
		k, stopped := s.queue.Get()
		if stopped {
			return
		}
		began := time.Now()
		s.host.turns.begin(s.queue.Len())
		switch err := s.sync(ctx, k); {
		case err == nil:
			s.queue.Forget(k)
			s.told.delete(k)
		case ctx.Err() == nil:
			// A quota or a missing policy can clear with no change to the object.
			s.queue.AddRateLimited(k)
			if !apierrors.IsConflict(err) && s.told.swap(k, err.Error()) != err.Error() {
				s.host.Log.Info("could not sync an object",
					"tenant", s.tenant.Name, "kind", k.kind, "namespace", k.namespace, "name", k.name, "error", err)
				s.tell(k, err)
			}
		}
		s.queue.Done(k)
		lastStep = time.Since(began)
	}
}

func (s *Session) sync(ctx context.Context, k key) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	// A tenant's API server can send anything, and this process serves them all.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	switch k.kind {
	case podKind:
		return s.syncPod(ctx, k)
	case translate.ConfigMap, translate.Secret:
		return s.syncData(ctx, k)
	case translate.Claim:
		return s.syncClaim(ctx, k)
	case serviceKind:
		return s.syncService(ctx, k)
	case sliceKind:
		return s.syncSlice(ctx, k)
	case nodeKind:
		return s.syncNode(ctx, k.name)
	case classKind:
		return s.syncClass(ctx, k.name)
	default:
		return s.syncNamespace(ctx, k.name)
	}
}
