package agent

import (
	"context"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/containerd/ttrpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/narthex-dev/narthex/internal/peerpod/agent/host"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/relay"
)

// pollInterval is for checks that need no request to the API server.
const pollInterval = 10 * time.Millisecond

type agent struct {
	Options
	log    *slog.Logger
	store  store
	podVMs *podVMClient
	// background lasts until the agent exits, so that work which has begun is not cancelled with its caller.
	background context.Context

	mu        sync.Mutex
	sandboxes map[string]*sandbox
}

// Run serves the shims of one worker until ctx ends. It leaves their pods running.
func Run(ctx context.Context, config *rest.Config, o Options, log *slog.Logger) error {
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	a := &agent{Options: o, log: log, store: store(o.stateDir()), background: background}
	if err := host.Do(func() error { return nil }); err != nil { // fail at once without the privileges
		return err
	}
	if err := os.MkdirAll(o.stateDir(), 0o700); err != nil {
		return err
	}
	server, err := ttrpc.NewServer()
	if err != nil {
		return err
	}
	defer server.Close()
	// The slow steps come before the lock, while the previous agent is still serving.
	if a.podVMs, err = newPodVMClient(ctx, background, config, o.NodeName); err != nil {
		return err
	}
	lock, err := a.store.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := a.restoreSandboxes(); err != nil {
		return err
	}
	a.register(server)
	go wait.UntilWithContext(background, a.collectGarbage, gcInterval)
	serving := make(chan error, 1)
	go func() { serving <- a.serveSocket(background, server) }()
	select {
	case err := <-serving:
		return err
	case <-ctx.Done():
	}
	_ = wait.PollUntilContextTimeout(background, pollInterval, o.DrainTimeout, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(a.all(), (*sandbox).busy), nil
	}) // the next agent stops what is left
	shutdownCtx, cancel := context.WithTimeout(background, time.Second)
	defer cancel()
	_ = server.Shutdown(shutdownCtx) // it is closed in any case
	stop()
	// The lock must not be released while this process's socket still accepts connections.
	err = <-serving
	_ = server.Close() // Shutdown may have closed it already
	return err
}

// Relay is the process that the agent starts for each sandbox.
func Relay(ctx context.Context, in io.Reader, out io.Writer, log *slog.Logger) error {
	return relay.Main(ctx, in, out, log)
}

// restoreSandboxes loads the sandboxes that previous agents have left.
func (a *agent) restoreSandboxes() error {
	states, err := a.store.load()
	if err != nil {
		return err
	}
	a.sandboxes = map[string]*sandbox{}
	for _, s := range states {
		if s.Phase == starting {
			s.Phase = stopping // its TLS key and its StartVM call ended with the previous agent
		}
		a.sandboxes[s.ID] = a.newSandbox(s)
	}
	return nil
}

func (a *agent) all() []*sandbox {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Collect(maps.Values(a.sandboxes))
}

func (a *agent) find(id string) *sandbox {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.sandboxes[id]
}
