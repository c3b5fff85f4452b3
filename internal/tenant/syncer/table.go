package syncer

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
)

// table is a map that is safe for concurrent use.
type table[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

func (t *table[K, V]) get(k K) V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.entries[k]
}

func (t *table[K, V]) update(k K, change func(*V)) V {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.entries == nil {
		t.entries = map[K]V{}
	}
	value := t.entries[k]
	change(&value)
	t.entries[k] = value
	return value
}

func (t *table[K, V]) swap(k K, value V) (old V) {
	t.update(k, func(v *V) { old, *v = *v, value })
	return old
}

func (t *table[K, V]) delete(k K) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.entries, k)
}

func (t *table[K, V]) values() []V {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.entries))
}

// keyLocks gives each key a mutex, which it shares with some others.
type keyLocks [16]sync.Mutex

var lockSeed = maphash.MakeSeed()

func (l *keyLocks) lock(k key) (unlock func()) {
	m := &l[maphash.Comparable(lockSeed, k)%uint64(len(l))]
	m.Lock()
	return m.Unlock
}
