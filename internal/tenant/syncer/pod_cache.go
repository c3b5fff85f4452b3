package syncer

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// podCacheBytes is enough for a burst of ordinary pods to be synced without being read again.
const podCacheBytes = 2 << 20

// podSummary is all that the informer keeps of a tenant's pod, whatever its size.
type podSummary struct {
	metav1.PartialObjectMetadata
	node       string
	references []translate.Reference
	// running is true of a pod that has been placed, and has neither ended nor been told to.
	running bool
}

func (s *Session) summarize(pod *corev1.Pod) *podSummary {
	return &podSummary{
		PartialObjectMetadata: metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, DeletionTimestamp: pod.DeletionTimestamp,
		}},
		node:       pod.Spec.NodeName,
		references: s.tenant.References(pod),
		running:    wasPlaced(pod) && !translate.Finished(pod) && pod.DeletionTimestamp == nil,
	}
}

// Size is about the summary's encoded size.
func (p *podSummary) Size() int {
	const referenceOverhead = 128 // with its entry in the index
	size := p.PartialObjectMetadata.Size() + len(p.node)
	for _, ref := range p.references {
		size += len(ref.Name) + referenceOverhead
	}
	return size
}

// sourcePod returns the tenant's whole pod, or nil if there is none.
func (s *Session) sourcePod(ctx context.Context, k key) (*corev1.Pod, error) {
	summary := s.source(k)
	if summary == nil {
		return nil, nil
	}
	if pod := s.podCache.get(k); pod != nil && pod.UID == summary.GetUID() {
		return pod, nil
	}
	pod := &corev1.Pod{}
	err := s.live.Get(ctx, k.inTenant(), pod)
	if isMissing(err, k.name) || err == nil && pod.UID != summary.GetUID() {
		return nil, errBehind
	}
	pod.ManagedFields = nil
	return pod, err
}

// podCache has the most recently used of a tenant's pods, encoded, up to podCacheBytes.
type podCache struct {
	mu      sync.Mutex
	encoded *lru.Cache
	size    int
}

func newPodCache() *podCache {
	c := &podCache{}
	c.encoded = lru.NewWithEvictionFunc(0, func(_ lru.Key, data any) { c.size -= len(data.([]byte)) })
	return c
}

func (c *podCache) put(k key, pod *corev1.Pod) {
	data, err := pod.Marshal()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.encoded.Remove(k)
	if err != nil {
		return
	}
	c.encoded.Add(k, data)
	for c.size += len(data); c.size > podCacheBytes; {
		c.encoded.RemoveOldest()
	}
}

// get returns nil if the pod is not there.
func (c *podCache) get(k key) *corev1.Pod {
	data, found := c.encoded.Get(k)
	pod := &corev1.Pod{}
	if !found || pod.Unmarshal(data.([]byte)) != nil {
		return nil
	}
	return pod
}

func (c *podCache) remove(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.encoded.Remove(k)
}
