package queue

import (
	"cmp"
	"container/heap"
	"container/list"
	"maps"
	"slices"

	"github.com/narthex-dev/narthex/internal/peerpod/limit"
)

// namespaceQueue is the waiting pods of one namespace. It implements heap.Interface, with the oldest pod first.
type namespaceQueue struct {
	claims []*claim
	// list is the roundRobin's list that holds this queue, and element is its place there.
	list    *list.List
	element *list.Element
}

func (q *namespaceQueue) head() *claim { return q.claims[0] }

func (q *namespaceQueue) Len() int { return len(q.claims) }

func (q *namespaceQueue) Less(i, j int) bool {
	a, b := q.claims[i], q.claims[j]
	return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.resourceVersion, b.resourceVersion)) < 0
}

func (q *namespaceQueue) Swap(i, j int) {
	q.claims[i], q.claims[j] = q.claims[j], q.claims[i]
	q.claims[i].heapIndex, q.claims[j].heapIndex = i, j
}

func (q *namespaceQueue) Push(item any) {
	c := item.(*claim)
	c.heapIndex, q.claims = len(q.claims), append(q.claims, c)
}

func (q *namespaceQueue) Pop() any {
	last := len(q.claims) - 1
	c := q.claims[last]
	q.claims = slices.Delete(q.claims, last, last+1)
	return c
}

// moveTo puts the queue at the back of a list, or with nil in no list.
func (q *namespaceQueue) moveTo(to *list.List) {
	if q.list != nil {
		q.list.Remove(q.element)
	}
	q.list = to
	if to != nil {
		q.element = to.PushBack(q)
	}
}

// roundRobin serves the namespaces of one pool in turn. A namespace that is at its own or its
// tenant's limit is blocked on that scope, and is skipped until a slot in the scope is freed.
type roundRobin struct {
	byNamespace map[string]*namespaceQueue
	active      *list.List
	blocked     map[limit.Scope]*list.List
	// waiting is the number of pods in all the queues.
	waiting int
}

func newRoundRobin() roundRobin {
	return roundRobin{byNamespace: map[string]*namespaceQueue{}, active: list.New(), blocked: map[limit.Scope]*list.List{}}
}

// next returns the queue whose turn it is, or nil if none is active.
func (r *roundRobin) next() *namespaceQueue {
	if r.active.Len() == 0 {
		return nil
	}
	return r.active.Front().Value.(*namespaceQueue)
}

func (r *roundRobin) moveToBack(queue *namespaceQueue) { queue.moveTo(r.active) }

func (r *roundRobin) push(c *claim) {
	if r.byNamespace[c.Namespace] == nil {
		r.byNamespace[c.Namespace] = &namespaceQueue{}
	}
	queue := r.byNamespace[c.Namespace]
	heap.Push(queue, c)
	if queue.head() == c {
		r.activate(queue)
	}
	r.waiting++
}

func (r *roundRobin) remove(c *claim) {
	queue := r.byNamespace[c.Namespace]
	wasHead := queue.head() == c
	heap.Remove(queue, c.heapIndex)
	if queue.Len() == 0 {
		queue.moveTo(nil)
		delete(r.byNamespace, c.Namespace)
	} else if wasHead {
		r.activate(queue)
	}
	r.waiting--
}

// activate leaves a queue in its place if it is already active.
func (r *roundRobin) activate(queue *namespaceQueue) {
	if queue.list != r.active {
		queue.moveTo(r.active)
	}
}

func (r *roundRobin) block(queue *namespaceQueue, scope limit.Scope) {
	if r.blocked[scope] == nil {
		r.blocked[scope] = list.New()
	}
	queue.moveTo(r.blocked[scope])
}

func (r *roundRobin) unblock(scopes ...limit.Scope) {
	for _, scope := range scopes {
		for blocked := r.blocked[scope]; blocked != nil && blocked.Len() > 0; {
			blocked.Front().Value.(*namespaceQueue).moveTo(r.active)
		}
		delete(r.blocked, scope)
	}
}

func (r *roundRobin) unblockAll() { r.unblock(slices.Collect(maps.Keys(r.blocked))...) }
