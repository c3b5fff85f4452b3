package agent

import (
	"cmp"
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

// glance is how often to look at something that is in this process's memory.
const glance = 10 * time.Millisecond

type agent struct {
	Options
	log     *slog.Logger
	store   store
	records *records
	// life outlasts any call, since work that has begun must not end with its caller's patience.
	life context.Context

	mu        sync.Mutex
	sandboxes map[string]*sandbox
}

// Run serves the shims of one worker until ctx ends. It leaves their pods running.
func Run(ctx context.Context, config *rest.Config, o Options, log *slog.Logger) error {
	life, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	a := &agent{Options: o, log: log, store: store(o.stateDir()), life: life}
	server, err := ttrpc.NewServer()
	if err := cmp.Or(err, host.Do(func() error { return nil }), os.MkdirAll(o.stateDir(), 0o700)); err != nil {
		return err
	}
	defer server.Close()
	// Whatever takes time is done before the lock, while an earlier agent still serves.
	if a.records, err = watchRecords(ctx, life, config, o.NodeName); err != nil {
		return err
	}
	lock, err := a.store.lock(ctx)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := a.recall(); err != nil {
		return err
	}
	a.register(server)
	go wait.UntilWithContext(life, a.tidy, tidyInterval)
	serving := make(chan error, 1)
	go func() { serving <- a.keepSocket(life, server) }()
	select {
	case err := <-serving:
		return err
	case <-ctx.Done():
	}
	_ = wait.PollUntilContextTimeout(life, glance, o.DrainTimeout, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(a.all(), (*sandbox).busy), nil
	}) // the next agent stops what is left
	answered, cancel := context.WithTimeout(life, time.Second)
	defer cancel()
	_ = server.Shutdown(answered) // it is closed in any case
	end()
	// The lock must not pass on while this process's socket still answers.
	err = <-serving
	_ = server.Close() // Shutdown may have closed it already
	return err
}

// Relay is the process that the agent starts for each sandbox.
func Relay(ctx context.Context, in io.Reader, out io.Writer, log *slog.Logger) error {
	return relay.Main(ctx, in, out, log)
}

// recall takes over the sandboxes of earlier agents.
func (a *agent) recall() error {
	states, err := a.store.load()
	a.sandboxes = map[string]*sandbox{}
	for _, s := range states {
		if s.Phase == starting {
			s.Phase = stopping // its key and its caller went with that agent
		}
		a.sandboxes[s.ID] = a.newSandbox(s)
	}
	return err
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
