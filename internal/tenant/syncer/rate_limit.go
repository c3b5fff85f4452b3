package syncer

import (
	"maps"
	"sync"

	"golang.org/x/time/rate"
)

// These limit one tenant's writes to the host. A new pod takes two, so a tenant
// can start as many pods a second as kube-scheduler binds by default, and no more.
const (
	hostWriteQPS   = 100
	hostWriteBurst = 200
)

// rateLimiters outlive sessions, because a tenant can make its session restart and must not get a new burst that way.
type rateLimiters struct {
	mu       sync.Mutex
	byTenant map[string]*rate.Limiter
}

func (l *rateLimiters) of(tenantID string) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byTenant == nil {
		l.byTenant = map[string]*rate.Limiter{}
	}
	// A full limiter is the same as a new one, so dropping those forgets the tenants that are gone.
	maps.DeleteFunc(l.byTenant, func(_ string, limiter *rate.Limiter) bool { return limiter.Tokens() >= hostWriteBurst })
	if l.byTenant[tenantID] == nil {
		l.byTenant[tenantID] = rate.NewLimiter(hostWriteQPS, hostWriteBurst)
	}
	return l.byTenant[tenantID]
}
