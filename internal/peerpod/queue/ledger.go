// Package queue keeps peer pods at their scheduling gate until a slot is free.
package queue

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
)

// stage is where a pod stands with its slot.
type stage int

const (
	// absent is a pod that has ended, or that waits at another gate first.
	absent stage = iota
	waiting
	// granted has its slot, and the API server has not yet been seen to lift the gate.
	granted
	released
	bound
)

// pod is what the ledger knows of one peer pod.
type pod struct {
	types.NamespacedName
	uid   types.UID
	stage stage
	size  limit.Usage
	// created has whole seconds, so version breaks the ties.
	created    time.Time
	version    uint64
	releasedAt time.Time
}

// claim is a pod and its VMs. They share one slot, and either may outlive the other.
type claim struct {
	pod
	tenant string
	vms    map[types.UID]limit.Usage
	// counted is what the tally holds for it.
	counted limit.Usage
	// place is its index in its namespace's line, while it waits.
	place int
	// warned is set once it has been told that it is past its scheduling deadline.
	warned bool
}

func (c *claim) scopes() []limit.Scope { return limit.Scopes(c.Namespace, c.tenant) }

func (c *claim) usage() (sum limit.Usage) {
	for _, vm := range c.vms {
		sum = sum.Plus(1, vm)
	}
	if c.stage >= granted {
		return limit.Usage{VMs: max(sum.VMs, 1), VCPUs: max(sum.VCPUs, c.size.VCPUs), MemoryMiB: max(sum.MemoryMiB, c.size.MemoryMiB)}
	}
	return sum
}

// ledger is one pool's slots and queue. It does no I/O, and nothing that it does for
// one pod takes longer with more of them waiting, beyond a heap's logarithm.
type ledger struct {
	// pool is nil while there is none of this name. Then nothing is granted.
	pool   *v1alpha1.VMPool
	claims map[types.UID]*claim
	// holders are the claims that count, and untold the waiting ones that have had no event.
	holders, untold map[types.UID]*claim
	tally           limit.Tally
	// unknown are the VMs that the last listing found, which was made for the pool with the UID listedFor.
	unknown   map[types.UID]limit.Usage
	listedFor types.UID
	turns
}

func newLedger() *ledger {
	return &ledger{
		claims:  map[types.UID]*claim{},
		holders: map[types.UID]*claim{},
		untold:  map[types.UID]*claim{},
		tally:   limit.Tally{},
		turns:   newTurns(),
	}
}

func (l *ledger) setPool(pool *v1alpha1.VMPool) {
	l.pool = pool
	if pool == nil {
		l.setUnknown("", nil)
	}
	l.wakeAll()
}

// setUnknown counts VMs against the total alone, since they belong to no known namespace.
func (l *ledger) setUnknown(pool types.UID, vms map[types.UID]limit.Usage) {
	total := []limit.Scope{{Level: limit.Total}}
	for _, size := range l.unknown {
		l.tally.Add(total, -1, size)
	}
	for _, size := range vms {
		l.tally.Add(total, 1, size)
	}
	if l.listedFor != pool {
		l.tellAgain()
	}
	l.unknown, l.listedFor = vms, pool
}

// tellAgain has every waiting pod get a new event, since it may wait for another reason.
func (l *ledger) tellAgain() {
	for _, line := range l.lines {
		for _, c := range line.claims {
			l.untold[c.uid] = c
		}
	}
}

// listed reports whether the tally has all the pool's VMs. After a restore only the cloud knows of some.
func (l *ledger) listed() bool {
	return l.pool != nil && (l.pool.Spec.Provider.External != nil || l.listedFor == l.pool.UID)
}

// edit changes one claim, and keeps everything that is derived from it in step.
func (l *ledger) edit(uid types.UID, change func(*claim)) {
	c := l.claims[uid]
	if c == nil {
		c = &claim{pod: pod{uid: uid}}
		l.claims[uid] = c
	}
	before := *c
	change(c)
	c.counted = c.usage()
	if c.counted != before.counted || c.tenant != before.tenant {
		l.tally.Add(before.scopes(), -1, before.counted)
		l.tally.Add(c.scopes(), 1, c.counted)
		if before.counted.VMs > 0 {
			l.wake(before.scopes()...)
		}
	}
	switch was, is := before.stage == waiting, c.stage == waiting; {
	case is && !was:
		l.untold[uid] = c
		l.join(c)
	case was && !is:
		delete(l.untold, uid)
		l.leave(c)
	case is && (c.size != before.size || c.tenant != before.tenant):
		l.resume(l.lines[c.Namespace])
	}
	l.holders[uid] = c
	if c.counted.VMs == 0 {
		delete(l.holders, uid)
	}
	if c.stage == absent && len(c.vms) == 0 {
		delete(l.claims, uid)
	}
}

// observe records a pod as the API server shows it.
func (l *ledger) observe(p pod, tenant string) {
	l.edit(p.uid, func(c *claim) {
		if c.stage != absent {
			p.version = c.version // a later update must not cost it its place
		}
		if p.stage == waiting && c.stage >= granted {
			p.stage, p.releasedAt = c.stage, c.releasedAt // the watch is behind our own write
		}
		c.pod, c.tenant = p, tenant
	})
}

// stageOf may be called on a nil ledger.
func (l *ledger) stageOf(uid types.UID) stage {
	if l == nil || l.claims[uid] == nil {
		return absent
	}
	return l.claims[uid].stage
}

// withdraw takes a pod out. Its VMs go on counting.
func (l *ledger) withdraw(uid types.UID) { l.edit(uid, func(c *claim) { c.stage = absent }) }

func (l *ledger) addVM(id, podUID types.UID, namespace, tenant string, size limit.Usage) {
	l.edit(podUID, func(c *claim) {
		if c.vms == nil {
			c.vms = map[types.UID]limit.Usage{}
		}
		c.vms[id] = size
		if c.Namespace == "" {
			c.Namespace, c.tenant = namespace, tenant
		}
	})
}

func (l *ledger) removeVM(id, podUID types.UID) {
	l.edit(podUID, func(c *claim) { delete(c.vms, id) })
}

func (l *ledger) breach(c *claim) *limit.Breach { return l.tally.Breach(l.pool, c.scopes(), c.size) }

func (l *ledger) open() bool {
	return l.pool != nil && l.pool.DeletionTimestamp == nil && (l.listed() || l.pool.Spec.Mode == v1alpha1.VMPoolObserve)
}

// grant gives a slot to the pod whose turn it is, or returns nil.
func (l *ledger) grant(now time.Time) *claim {
	for l.open() && l.ready.Len() > 0 {
		line := l.next()
		first := line.claims[0]
		switch breach := l.breach(first); {
		case breach == nil:
			l.endTurn(line)
			l.edit(first.uid, func(c *claim) { c.stage, c.releasedAt = granted, now })
			return first
		case breach.Level != limit.Total:
			l.park(line, breach.Scope)
		case limit.OutOfReach(l.pool, first.scopes(), first.size) != nil:
			l.park(line, limit.Scope{}) // until the limits change
		default:
			return nil // it keeps its turn, or small pods would starve a large one
		}
	}
	return nil
}

// reason says why a waiting pod waits, or is empty if it is about to go.
func (l *ledger) reason(c *claim) string {
	if l.pool == nil || l.pool.DeletionTimestamp != nil {
		return "its pool is being deleted, or is gone"
	}
	if !l.open() {
		return "the VMs of the pool " + l.pool.Name + " have not been listed yet"
	}
	ahead := []*claim{c, l.lines[c.Namespace].claims[0]}
	if l.ready.Len() > 0 {
		ahead = append(ahead, l.next().claims[0])
	}
	for i, other := range ahead {
		if breach := l.breach(other); breach != nil && (i < 2 || breach.Level == limit.Total) {
			return "the pool " + l.pool.Name + " is at " + breach.String()
		}
	}
	return ""
}
