package syncer

import (
	"encoding/json"
	"errors"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// objectOverhead estimates what an object costs beside its encoded form: its entries in indexes, queues and maps.
const objectOverhead = 1 << 10

// ErrTooLarge ends a session whose tenant has more objects than Narthex may keep in memory.
var ErrTooLarge = errors.New("the tenant's objects exceed its quota of bytes")

// cacheSize adds up what a session's informers keep of the tenant's objects.
type cacheSize struct {
	mu    sync.Mutex
	sizes map[Key]int64
	total int64
}

func (c *cacheSize) set(k Key, object client.Object) (total int64) {
	size := int64(encodedSize(object)) + objectOverhead
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sizes == nil {
		c.sizes = map[Key]int64{}
	}
	c.total += size - c.sizes[k]
	c.sizes[k] = size
	return c.total
}

func (c *cacheSize) remove(k Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.total -= c.sizes[k]
	delete(c.sizes, k)
}

func encodedSize(object client.Object) int {
	if protobuf, ok := object.(interface{ Size() int }); ok {
		return protobuf.Size()
	}
	data, _ := json.Marshal(object) // it was decoded from JSON
	return len(data)
}
