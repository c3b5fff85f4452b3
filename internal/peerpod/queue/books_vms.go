package queue

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
)

// adaptorFinalizer is on a cloud-api-adaptor's PeerPod for as long as its VM exists.
const adaptorFinalizer = "peer.pod/finalizer"

// vmEvidence is a set of the objects that stand for one VM. The VM counts while it has either.
type vmEvidence uint8

const (
	hasRecord vmEvidence = 1 << iota
	hasIntent
)

// PodVM records one of Narthex's own VMs, or that its record is gone.
func (b *Books) PodVM(record *v1alpha1.PodVM, gone bool) {
	b.setEvidence(record, hasRecord, !gone && record.Status.Phase.Counts())
}

// Intent records whether a record's intent is open. An intent outlives a record that is removed by force.
func (b *Books) Intent(record *v1alpha1.PodVM, open bool) { b.setEvidence(record, hasIntent, open) }

func (b *Books) setEvidence(record *v1alpha1.PodVM, kind vmEvidence, present bool) {
	b.change(func() {
		if present {
			b.evidence[record.UID] |= kind
			b.homes[record.UID] = b.ledger(record.Status.Pool)
			b.homes[record.UID].addVM(record.UID, record.Spec.Pod.UID, record.Spec.Pod.Namespace, record.Status.Tenant,
				limit.Of(record.Status.Shape))
		} else if b.evidence[record.UID] &^= kind; b.evidence[record.UID] == 0 {
			delete(b.evidence, record.UID)
			b.removeVM(record.UID, record.Spec.Pod.UID)
		}
	})
}

// SetUnknownVMs records what the latest listing of a pool's cloud has found. It keeps vms.
func (b *Books) SetUnknownVMs(pool *v1alpha1.VMPool, vms map[types.UID]limit.Usage) {
	b.change(func() { b.ledger(pool.Name).setUnknown(pool.UID, vms) })
}

// UnknownVMs returns the sizes of a pool's unknown VMs by key, and whether its cloud has been listed.
// The caller must not change the map.
func (b *Books) UnknownVMs(pool string) (vms map[types.UID]limit.Usage, listed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	l := b.ledger(pool)
	return l.unknown, l.listed()
}

func (b *Books) removeVM(id, owner types.UID) {
	if home := b.homes[id]; home != nil {
		home.removeVM(id, owner)
		delete(b.homes, id)
	}
}

// PeerPod records a VM that a cloud-api-adaptor made, or that it is gone.
func (b *Books) PeerPod(record *metav1.PartialObjectMetadata, gone bool) {
	b.change(func() {
		if earlier := b.peerPods[record.UID]; earlier != nil && (gone || ownerOf(earlier) != ownerOf(record)) {
			b.removeVM(earlier.UID, ownerOf(earlier))
		}
		b.peerPods[record.UID] = record
		if gone {
			delete(b.peerPods, record.UID)
		} else {
			b.enterPeerPod(record)
		}
	})
}

func ownerOf(record *metav1.PartialObjectMetadata) types.UID {
	if len(record.OwnerReferences) == 0 {
		return record.UID
	}
	return record.OwnerReferences[0].UID
}

// enterPeerPod has to guess: a PeerPod names neither its class nor its size. It goes
// by the pod, and without one counts the least VM of the likeliest pool.
func (b *Books) enterPeerPod(record *metav1.PartialObjectMetadata) {
	owner := ownerOf(record)
	if !slices.Contains(record.Finalizers, adaptorFinalizer) {
		b.removeVM(record.UID, owner)
		return
	}
	var pool *v1alpha1.VMPool
	pod := b.pods[owner]
	if pod != nil {
		pool = b.byClass[*pod.Spec.RuntimeClassName]
	} else if home := b.homes[record.UID]; home != nil && home.pool != nil {
		return
	} else {
		pool, pod = b.likeliestPool(), &corev1.Pod{}
	}
	b.removeVM(record.UID, owner)
	if pool != nil {
		shape, _ := sizing.Shape(pool, pod)
		b.homes[record.UID] = b.ledger(pool.Name)
		b.homes[record.UID].addVM(record.UID, owner, record.Namespace, b.tenants[record.Namespace], limit.Of(shape))
	}
}

// likeliestPool prefers an external one. While nodes move off the adaptor there may be none.
func (b *Books) likeliestPool() (found *v1alpha1.VMPool) {
	for _, class := range slices.Sorted(maps.Keys(b.byClass)) {
		if b.byClass[class].Spec.Provider.External != nil {
			return b.byClass[class]
		}
		found = cmp.Or(found, b.byClass[class])
	}
	return found
}

// AdaptorVMs counts the VMs that a cloud-api-adaptor has made for a pool's pods.
func (b *Books) AdaptorVMs(pool string) limit.Tally {
	b.mu.Lock()
	defer b.mu.Unlock()
	tally := limit.Tally{}
	for uid, record := range b.peerPods {
		if home := b.homes[uid]; home != nil && home.pool != nil && home.pool.Name == pool {
			shape, _ := sizing.Shape(home.pool, cmp.Or(b.pods[ownerOf(record)], &corev1.Pod{}))
			tally.Add(limit.Scopes(record.Namespace, b.tenants[record.Namespace]), 1, limit.Of(shape))
		}
	}
	return tally
}
