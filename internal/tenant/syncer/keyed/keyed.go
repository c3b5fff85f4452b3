// Package keyed has a map and a lock that a tenant's workers can share. Their zero values are ready to use.
package keyed

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync"
)

// Map is a map that is safe for concurrent use. A missing key has the zero value.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

// Get returns the value of a key.
func (m *Map[K, V]) Get(k K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.entries[k]
}

// Update changes the value of a key atomically, and returns the new value.
func (m *Map[K, V]) Update(k K, change func(*V)) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries = map[K]V{}
	}
	value := m.entries[k]
	change(&value)
	m.entries[k] = value
	return value
}

// Set stores a value, and returns the one that it replaces.
func (m *Map[K, V]) Set(k K, value V) (old V) {
	m.Update(k, func(v *V) { old, *v = *v, value })
	return old
}

// Delete removes a key, and returns the value that it had.
func (m *Map[K, V]) Delete(k K) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	old := m.entries[k]
	delete(m.entries, k)
	return old
}

// Values returns all values, in no particular order.
func (m *Map[K, V]) Values() []V {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.entries))
}

// Mutex locks one key at a time. Keys share a fixed number of mutexes, so a goroutine must never hold two keys.
type Mutex[K comparable] [16]sync.Mutex

var seed = maphash.MakeSeed()

// Lock waits until no other goroutine holds the key.
func (m *Mutex[K]) Lock(k K) (unlock func()) {
	mutex := &m[maphash.Comparable(seed, k)%uint64(len(m))]
	mutex.Lock()
	return mutex.Unlock
}
