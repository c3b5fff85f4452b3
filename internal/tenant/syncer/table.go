package syncer

import "sync"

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
