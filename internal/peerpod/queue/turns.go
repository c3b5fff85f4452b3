package queue

import (
	"cmp"
	"container/heap"
	"container/list"
	"maps"
	"slices"

	"github.com/narthex-dev/narthex/internal/peerpod/limit"
)

// line is the waiting pods of one namespace, as a heap with the oldest first.
type line struct {
	claims []*claim
	// It is at spot in the list on, which is the ready one or one of the parked ones.
	on   *list.List
	spot *list.Element
}

func (l *line) Len() int { return len(l.claims) }

func (l *line) Less(i, j int) bool {
	a, b := l.claims[i], l.claims[j]
	return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.version, b.version)) < 0
}

func (l *line) Swap(i, j int) {
	l.claims[i], l.claims[j] = l.claims[j], l.claims[i]
	l.claims[i].place, l.claims[j].place = i, j
}

func (l *line) Push(item any) {
	c, _ := item.(*claim)
	c.place, l.claims = len(l.claims), append(l.claims, c)
}

func (l *line) Pop() any {
	last := len(l.claims) - 1
	c := l.claims[last]
	l.claims = slices.Delete(l.claims, last, last+1)
	return c
}

func (l *line) moveTo(to *list.List) {
	if l.on != nil {
		l.on.Remove(l.spot)
	}
	l.on = to
	if to != nil {
		l.spot = to.PushBack(l)
	}
}

// turns lets namespaces take turns. One that is at a limit of its own is parked
// under that limit's scope, and is not looked at until something there is freed.
type turns struct {
	lines   map[string]*line
	ready   *list.List
	parked  map[limit.Scope]*list.List
	waiting int
}

func newTurns() turns {
	return turns{lines: map[string]*line{}, ready: list.New(), parked: map[limit.Scope]*list.List{}}
}

func (t *turns) next() *line {
	first, _ := t.ready.Front().Value.(*line)
	return first
}

func (t *turns) endTurn(l *line) { l.moveTo(t.ready) }

func (t *turns) join(c *claim) {
	if t.lines[c.Namespace] == nil {
		t.lines[c.Namespace] = &line{}
	}
	l := t.lines[c.Namespace]
	heap.Push(l, c)
	if c.place == 0 {
		t.resume(l)
	}
	t.waiting++
}

func (t *turns) leave(c *claim) {
	l, wasFirst := t.lines[c.Namespace], c.place == 0
	heap.Remove(l, c.place)
	if l.Len() == 0 {
		l.moveTo(nil)
		delete(t.lines, c.Namespace)
	} else if wasFirst {
		t.resume(l)
	}
	t.waiting--
}

func (t *turns) resume(l *line) {
	if l.on != t.ready {
		l.moveTo(t.ready)
	}
}

func (t *turns) park(l *line, scope limit.Scope) {
	if t.parked[scope] == nil {
		t.parked[scope] = list.New()
	}
	l.moveTo(t.parked[scope])
}

func (t *turns) wake(scopes ...limit.Scope) {
	for _, scope := range scopes {
		for parked := t.parked[scope]; parked != nil && parked.Len() > 0; {
			l, _ := parked.Front().Value.(*line)
			l.moveTo(t.ready)
		}
		delete(t.parked, scope)
	}
}

func (t *turns) wakeAll() { t.wake(slices.Collect(maps.Keys(t.parked))...) }
