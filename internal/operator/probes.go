package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/healthz"
)

// probes serves /healthz, and /readyz with one check for each role.
type probes struct {
	mu     sync.RWMutex
	checks map[Role]healthz.Checker
}

func newProbes(roles map[Role]Runner) *probes {
	p := &probes{checks: map[Role]healthz.Checker{}}
	for role := range roles {
		p.checks[role] = func(*http.Request) error { return errors.New("starting") }
	}
	return p
}

func (p *probes) set(role Role, check healthz.Checker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.checks[role] = check
}

func (p *probes) ready(w http.ResponseWriter, r *http.Request) {
	handler := healthz.Handler{Checks: map[string]healthz.Checker{}}
	p.mu.RLock()
	for role, check := range p.checks {
		handler.Checks[string(role)] = check
	}
	p.mu.RUnlock()
	handler.ServeHTTP(w, r)
}

func (p *probes) serve(ctx context.Context, address string) error {
	mux := http.NewServeMux()
	mux.Handle("/healthz", healthz.CheckHandler{Checker: healthz.Ping})
	mux.Handle("/readyz", http.StripPrefix("/readyz", http.HandlerFunc(p.ready)))
	server := &http.Server{Addr: address, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving the probes: %w", err)
	}
	return nil
}
