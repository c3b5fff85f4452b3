package admission

import (
	"maps"
	"slices"
	"sync"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/policy"
)

// poolSteps holds the steps that the VMPools put at the end of the chain.
type poolSteps struct {
	build func([]v1alpha1.VMPool) []*policy.Policy

	mu     sync.RWMutex
	byName map[string]v1alpha1.VMPool
	steps  []*policy.Policy
}

// observe reports whether anything but the pool's status has changed.
func (p *poolSteps) observe(pool *v1alpha1.VMPool, deleted bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch known := p.byName[pool.Name]; {
	case deleted:
		delete(p.byName, pool.Name)
	case known.UID == pool.UID && known.Generation == pool.Generation:
		return false
	default:
		p.byName[pool.Name] = *pool
	}
	p.steps = p.build(slices.Collect(maps.Values(p.byName)))
	return true
}

func (p *poolSteps) appendTo(chain *policy.Chain) *policy.Chain {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if len(p.steps) == 0 {
		return chain
	}
	return chain.WithImplicit(p.steps)
}
