// Package poll waits on an injected clock. The functions in k8s.io/apimachinery/pkg/util/wait use only the real one.
package poll

import (
	"context"
	"time"

	"k8s.io/utils/clock"
)

// Until calls done at once, and again after each interval. It returns true when done does, and false when ctx ends first.
func Until(ctx context.Context, c clock.Clock, interval time.Duration, done func() bool) bool {
	for !done() {
		timer := c.NewTimer(interval)
		select {
		case <-timer.C():
		case <-ctx.Done():
			timer.Stop()
			return false
		}
	}
	return true
}

// Forever calls work at once, and again after each interval, until ctx ends.
func Forever(ctx context.Context, c clock.Clock, interval time.Duration, work func()) {
	Until(ctx, c, interval, func() bool {
		work()
		return false
	})
}

// WithTimeout returns a context that is cancelled once the clock has advanced by timeout.
func WithTimeout(ctx context.Context, c clock.Clock, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := c.NewTimer(timeout)
	go func() {
		defer timer.Stop()
		select {
		case <-timer.C():
			cancel(context.DeadlineExceeded)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}
