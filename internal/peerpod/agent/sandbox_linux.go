package agent

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"
)

const stopTimeout = 30 * time.Second

var errStopped = errors.New("the sandbox has been stopped")

// sandbox takes calls in any order, any number of times, and at once.
type sandbox struct {
	agent *agent
	// work is held for the whole of a start or a stop.
	work sync.Mutex
	// wanted ends when a stop is asked for, and cuts a start short.
	wanted context.Context
	reject context.CancelCauseFunc

	mu    sync.Mutex
	state state
}

func (a *agent) newSandbox(s state) *sandbox {
	wanted, reject := context.WithCancelCause(a.life)
	return &sandbox{agent: a, state: s, wanted: wanted, reject: reject}
}

func (s *sandbox) now() state {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state
}

func (s *sandbox) busy() bool {
	if !s.work.TryLock() {
		return true
	}
	s.work.Unlock()
	return false
}

func (s *sandbox) note(change func(*state)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
	return s.agent.store.save(s.state)
}

func (s *sandbox) enter(p phase) error { return s.note(func(s *state) { s.Phase = p }) }

// start stops the sandbox itself if it fails, since the shim's own call to do that may be lost.
func (s *sandbox) start(ctx context.Context) error {
	s.work.Lock()
	defer s.work.Unlock()
	switch phase := s.now().Phase; {
	case s.wanted.Err() != nil || phase == stopping:
		return errStopped
	case phase == running:
		return nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.wanted, func() { cancel(context.Cause(s.wanted)) })()
	err := s.boot(ctx)
	if err != nil {
		s.stopLater("it has failed to start")
	}
	return err
}

// stopLater returns a channel that is closed when one attempt has ended.
func (s *sandbox) stopLater(why string) <-chan struct{} {
	s.reject(errStopped)
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := s.stop(); err != nil {
			s.agent.log.Error("could not stop a sandbox yet", "sandbox", s.now().ID, "because", why, "error", err)
		}
	}()
	return done
}

// stop does each step whatever became of the others. The folder goes last, so what fails is tried again.
func (s *sandbox) stop() error {
	s.work.Lock()
	defer s.work.Unlock()
	a, last := s.agent, s.now()
	if a.find(last.ID) != s {
		return nil
	}
	ctx, cancel := context.WithTimeout(a.life, stopTimeout)
	defer cancel()
	_ = s.enter(stopping) // a full disk must not keep a VM
	var relayErr error
	if last.Relay != nil {
		relayErr = last.Relay.Kill()
	}
	if err := errors.Join(relayErr, last.Tunnel.Remove(), a.records.remove(ctx, last.record())); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := os.RemoveAll(a.store.path(last.ID)); err != nil {
		return err
	}
	delete(a.sandboxes, last.ID)
	return nil
}
