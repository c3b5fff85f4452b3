package queue

import (
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
)

// Books turn what the cluster shows into each pool's ledger. They are safe for concurrent use.
type Books struct {
	mu      sync.Mutex
	ledgers map[string]*ledger
	pools   map[string]v1alpha1.VMPool
	byClass map[string]*v1alpha1.VMPool
	tenants map[string]string
	// pods have a runtime class, of a pool or not: a pool may come after its pods.
	pods     map[types.UID]*corev1.Pod
	peerPods map[types.UID]*metav1.PartialObjectMetadata
	// homes is the ledger that each pod and each VM is entered in.
	homes map[types.UID]*ledger
	// evidence says which objects make each of Narthex's own VMs count.
	evidence map[types.UID]vmEvidence
	// deferred pods could not be released, and sit out a while.
	deferred map[types.UID]time.Time
	// undeletable pods are past their deadline but could not be deleted, so others go in their place for a while.
	undeletable map[types.UID]time.Time
	// changed holds a token after any change.
	changed chan struct{}
}

// NewBooks returns empty books.
func NewBooks() *Books {
	return &Books{
		ledgers: map[string]*ledger{}, pools: map[string]v1alpha1.VMPool{}, tenants: map[string]string{},
		pods: map[types.UID]*corev1.Pod{}, peerPods: map[types.UID]*metav1.PartialObjectMetadata{},
		evidence: map[types.UID]vmEvidence{}, undeletable: map[types.UID]time.Time{},
		homes: map[types.UID]*ledger{}, deferred: map[types.UID]time.Time{}, changed: make(chan struct{}, 1),
	}
}

func (b *Books) change(edit func()) {
	b.mu.Lock()
	edit()
	b.mu.Unlock()
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

func (b *Books) ledger(pool string) *ledger {
	if b.ledgers[pool] == nil {
		b.ledgers[pool] = newLedger()
	}
	return b.ledgers[pool]
}

// Usage returns what a pool has in use, and how many pods wait for it.
func (b *Books) Usage(pool string) (used v1alpha1.VMUsage, waiting int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.ledger(pool)
	return v1alpha1.VMUsage(l.tally[limit.Scope{Level: limit.Total}]), l.waiting
}

// Pool records a VMPool, or that it is gone.
func (b *Books) Pool(pool *v1alpha1.VMPool, gone bool) {
	b.change(func() {
		if known := b.pools[pool.Name]; !gone && known.UID == pool.UID && known.Generation == pool.Generation {
			return
		}
		b.pools[pool.Name] = *pool
		if gone {
			delete(b.pools, pool.Name)
			b.ledger(pool.Name).setPool(nil)
		} else {
			b.ledger(pool.Name).setPool(pool)
		}
		b.byClass = v1alpha1.PoolsByClass(slices.Collect(maps.Values(b.pools)))
		b.enterAgain(func(string) bool { return true })
	})
}

// Namespace records which tenant a namespace belongs to.
func (b *Books) Namespace(namespace *metav1.PartialObjectMetadata, gone bool) {
	b.change(func() {
		switch tenant := namespace.Labels[v1alpha1.TenantLabel]; {
		case gone:
			delete(b.tenants, namespace.Name)
		case tenant != b.tenants[namespace.Name]:
			b.tenants[namespace.Name] = tenant
			b.enterAgain(func(name string) bool { return name == namespace.Name })
		}
	})
}

func (b *Books) enterAgain(inNamespace func(string) bool) {
	for _, pod := range b.pods {
		if inNamespace(pod.Namespace) {
			b.enter(pod)
		}
	}
	for _, record := range b.peerPods {
		if inNamespace(record.Namespace) {
			b.enterPeerPod(record)
		}
	}
}

// Pod records a pod, or that it is gone.
func (b *Books) Pod(pod *corev1.Pod, gone bool) {
	if pod.Spec.RuntimeClassName == nil {
		return
	}
	b.change(func() {
		b.pods[pod.UID] = pod
		if !gone {
			b.enter(pod)
			return
		}
		b.withdraw(pod.UID)
		delete(b.pods, pod.UID)
		delete(b.deferred, pod.UID)
	})
}

func (b *Books) withdraw(uid types.UID) {
	if home := b.homes[uid]; home != nil {
		home.withdraw(uid)
		delete(b.homes, uid)
	}
}

func (b *Books) enter(p *corev1.Pod) {
	pool := b.byClass[*p.Spec.RuntimeClassName]
	if pool == nil || b.homes[p.UID] != b.ledger(pool.Name) {
		b.withdraw(p.UID)
	}
	if pool == nil {
		return
	}
	shape, _ := sizing.Shape(pool, p) // one that would now be refused counts all the same
	entry := pod{
		NamespacedName: types.NamespacedName{Namespace: p.Namespace, Name: p.Name},
		uid:            p.UID,
		stage:          stageOf(p),
		size:           limit.Of(shape),
		created:        p.CreationTimestamp.Time,
	}
	entry.version, _ = strconv.ParseUint(p.ResourceVersion, 10, 64)
	entry.releasedAt, _ = time.Parse(time.RFC3339, p.Annotations[v1alpha1.ReleasedAnnotation])
	if _, sitsOut := b.deferred[p.UID]; sitsOut && entry.stage == waiting {
		entry.stage = absent
	}
	b.homes[p.UID] = b.ledger(pool.Name)
	b.homes[p.UID].observe(entry, b.tenants[p.Namespace])
}

func stageOf(pod *corev1.Pod) stage {
	gates := pod.Spec.SchedulingGates
	switch gated := slices.Contains(gates, corev1.PodSchedulingGate{Name: v1alpha1.VMGate}); {
	case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		return absent
	case gated && (len(gates) > 1 || pod.DeletionTimestamp != nil):
		return absent // it could not use a slot
	case gated:
		return waiting
	case pod.Spec.NodeName == "":
		return released
	default:
		return bound
	}
}
