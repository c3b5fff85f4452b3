package syncer

import (
	"errors"
	"fmt"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectOverhead stands for what an object costs beside its encoded form: its entries in indexes, queues and tables.
const objectOverhead = 1 << 10

// ErrTooLarge ends a session whose tenant has more than Narthex may keep of it in memory.
var ErrTooLarge = errors.New("the tenant's objects exceed its quota of bytes")

// cacheSize adds up what a session's informers keep of the tenant.
type cacheSize struct {
	mu    sync.Mutex
	sizes map[key]int64
	total int64
}

func (c *cacheSize) set(k key, size int64) (total int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sizes == nil {
		c.sizes = map[key]int64{}
	}
	c.total += size - c.sizes[k]
	c.sizes[k] = size
	return c.total
}

func (c *cacheSize) remove(k key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total -= c.sizes[k]
	delete(c.sizes, k)
}

func (s *Session) countCached(k key, object client.Object) {
	size, limit := object.(interface{ Size() int }).Size(), s.quota.limits[byteBudget]
	if s.cacheSize.set(k, int64(size)+objectOverhead) > limit.Value() {
		s.halt(fmt.Errorf("%w, which is %s", ErrTooLarge, &limit))
	}
}
