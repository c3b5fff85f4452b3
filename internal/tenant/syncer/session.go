package syncer

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const scanInterval = 10 * time.Minute

// Session syncs one tenant, as it was configured when the session began. It keeps the tenant's guards and
// Service range on the host from the start, and syncs only once Probe has found that this would lose nothing.
type Session struct {
	host   *Host
	tenant *translate.Tenant
	// live reads from the tenant's API server.
	live    client.Client
	watched map[translate.Kind]cache.SharedIndexInformer
	// hostQueue has the work that does not wait for the tenant.
	queue, hostQueue queue
	events           record.EventRecorder
	quota            *quota
	cacheSize        cacheSize
	podCache         *podCache
	store            storeState
	copyWatches      table[string, *copyWatch]
	// seenDeleted has the claims and namespaces whose deletion came by the watch, until the host's are marked.
	seenDeleted table[key, types.UID]
	// serviceChanges is the version of the Service variables.
	serviceChanges atomic.Int64
	// missing has the keys that last failed to put back a host object.
	missing table[key, string]

	// These spare requests, and may be lost.
	guarded   table[string, bool]
	copied    table[key, copyVersions]
	pods      table[key, podNotes]
	told      table[key, string]
	idleSince table[string, time.Time]

	dataLocks, namespaceLocks, addressLocks keyLocks
	// placing keeps a node from being removed while a pod is bound to it.
	placing sync.RWMutex

	// The session's phases, in order. Probe passes the first and the last.
	reachable, read, syncing phase
	// These two belong to Probe.
	wasHeld  bool
	decision v1alpha1.Disposition
	// notify asks for a Probe soon.
	notify func()
	// halt ends the sync, and halted returns why. The work on the host goes on.
	halt   context.CancelCauseFunc
	halted func() error
	// spawn runs a function until it is cancelled or the sync ends.
	spawn func(func(context.Context)) context.CancelFunc
	stop  func()
}

// phase is closed when a session has reached it.
type phase chan struct{}

func (p phase) reached() bool {
	select {
	case <-p:
		return true
	default:
		return false
	}
}

func (p phase) await(ctx context.Context) bool {
	select {
	case <-p:
		return true
	case <-ctx.Done():
		return false
	}
}

// Begin starts a session. known is the tenant's store as it was last synced. notify is called when Probe has news.
func (h *Host) Begin(ctx context.Context, tenant *translate.Tenant, clients Clients, known Store, notify func()) (*Session, error) {
	ctx, cancel := context.WithCancel(ctx)
	syncCtx, halt := context.WithCancelCause(ctx)
	broadcaster := record.NewBroadcaster(record.WithContext(syncCtx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: clients.Typed.CoreV1().Events("")})
	s := &Session{
		host: h, tenant: tenant, live: clients.Live, quota: newQuota(tenant.Spec.Quota), podCache: newPodCache(),
		events: broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "narthex"}),
		queue:  newQueue("tenant-" + tenant.Name), hostQueue: newQueue(""),
		reachable: make(phase), read: make(phase), syncing: make(phase), notify: notify,
		halt:   func(cause error) { halt(cause); notify() },
		halted: func() error { return context.Cause(syncCtx) },
	}
	s.store.known.Store(&known)
	var running sync.WaitGroup
	s.spawn = func(run func(context.Context)) context.CancelFunc {
		ctx, cancel := context.WithCancel(syncCtx)
		running.Go(func() { defer cancel(); run(ctx) })
		return cancel
	}
	s.stop = sync.OnceFunc(func() {
		h.register(tenant.ID, nil)
		cancel()
		s.queue.ShutDown()
		s.hostQueue.ShutDown()
		running.Wait()
	})
	if err := s.watchTenant(clients); err != nil {
		s.stop()
		return nil, err
	}
	h.register(tenant.ID, s)
	s.recount()
	s.enqueueGuards()
	s.enqueueAddresses()
	running.Go(func() { s.workOnHost(ctx) })
	s.spawn(s.run)
	return s, nil
}

func (s *Session) run(ctx context.Context) {
	if !s.reachable.await(ctx) {
		return
	}
	var synced []cache.InformerSynced
	for _, informer := range s.watched {
		s.spawn(informer.RunWithContext)
		synced = append(synced, informer.HasSynced)
	}
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return
	}
	close(s.read)
	s.notify()
	if !s.syncing.await(ctx) {
		return
	}
	for worker := range workers {
		s.spawn(func(ctx context.Context) { s.work(ctx, worker) })
	}
	s.spawn(func(ctx context.Context) { wait.UntilWithContext(ctx, s.renewLeases, leaseInterval) })
	wait.JitterUntilWithContext(ctx, s.scan, scanInterval, 0.5, true)
}

// Stop returns when the session has made its last request.
func (s *Session) Stop() { s.stop() }

// Usage returns what the tenant uses and may use.
func (s *Session) Usage() (used, limits corev1.ResourceList) { return s.quota.total(), s.quota.limits }
