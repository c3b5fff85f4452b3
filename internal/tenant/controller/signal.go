package controller

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// requests lets background work ask for a Tenant to be reconciled.
type requests chan event.TypedGenericEvent[string]

func (r requests) enqueue(ctx context.Context, name string) {
	select {
	case r <- event.TypedGenericEvent[string]{Object: name}:
	case <-ctx.Done():
	}
}

func (r requests) source() source.Source {
	return source.Channel(r, handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, name string) []reconcile.Request {
		return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: name}}}
	}))
}

// signal wakes a loop. Sending never blocks, and several signals count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns at the next signal or timeout, and reports whether ctx is still running.
func (s signal) wait(ctx context.Context, timeout <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-s:
	case <-timeout:
	}
	return ctx.Err() == nil
}
