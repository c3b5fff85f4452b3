package poll_test

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/narthex-dev/narthex/internal/lockout/poll"
)

func TestUntilFollowsTheClock(t *testing.T) {
	for name, test := range map[string]struct {
		doneAfter time.Duration
		want      bool
		wantCalls int
	}{
		"at once":         {0, true, 1},
		"after two polls": {2 * time.Hour, true, 3},
		"too late":        {9 * time.Hour, false, 4},
	} {
		t.Run(name, func(t *testing.T) {
			start := time.Now()
			clock := clocktesting.NewFakeClock(start)
			ctx, cancel := poll.WithTimeout(t.Context(), clock, 3*time.Hour+time.Minute)
			defer cancel()
			calls, result := 0, make(chan bool, 1)
			go func() {
				result <- poll.Until(ctx, clock, time.Hour, func() bool {
					calls++
					return clock.Since(start) >= test.doneAfter
				})
			}()
			// The clock moves only while both the timeout and the poll are waiting for it.
			for len(result) == 0 {
				if clock.Waiters() == 2 {
					clock.Step(time.Minute)
				}
				runtime.Gosched()
			}
			timedOut := errors.Is(context.Cause(ctx), context.DeadlineExceeded)
			if got := <-result; got != test.want || calls != test.wantCalls || timedOut == test.want {
				t.Errorf("got %t after %d calls, and %v", got, calls, context.Cause(ctx))
			}
		})
	}
}
