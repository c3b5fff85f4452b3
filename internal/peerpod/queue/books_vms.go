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

// PodVM records one of Narthex's own VMs, or that it is gone.
func (b *Books) PodVM(record *v1alpha1.PodVM, gone bool) {
	b.change(func() {
		if gone || !record.Status.Phase.Counts() {
			b.removeVM(record.UID, record.Spec.Pod.UID)
			return
		}
		b.homes[record.UID] = b.ledger(record.Status.Pool)
		b.homes[record.UID].addVM(record.UID, record.Spec.Pod.UID, record.Spec.Pod.Namespace, record.Status.Tenant,
			limit.Of(record.Status.Shape))
	})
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
