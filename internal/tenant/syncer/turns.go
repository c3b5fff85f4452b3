package syncer

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// backlog is the length of queue from which a tenant counts as flooding.
	backlog = 4 * workers
	// rightOfWay is how long floods give way after another tenant has begun a step. It does
	// not wait for the step's end, or a stalled tenant would slow the busy ones for good.
	rightOfWay = 100 * time.Millisecond
	// restFactor is how many times as long as it has worked a flood's last worker rests.
	// Steps take longer on a busy host, so the rest grows when it matters.
	restFactor = 2
)

// turns shares the host's API server, and this process, among tenants. While one with little
// to do is at work, each flooding tenant is down to one worker, part time. None is ever stopped.
type turns struct {
	until atomic.Pointer[time.Time]
}

// begin notes a step of a tenant that has so many more waiting.
func (t *turns) begin(waiting int) {
	if waiting < backlog {
		t.until.Store(new(time.Now().Add(rightOfWay)))
	}
}

// giveWay returns when a worker, counted from 0, may take its next step. It holds none meanwhile.
func (t *turns) giveWay(ctx context.Context, worker int, lastStep time.Duration, waiting func() int) {
	for ctx.Err() == nil && waiting() >= backlog {
		until := t.until.Load()
		if until == nil || !time.Now().Before(*until) {
			return
		}
		if worker == 0 {
			rest(ctx, min(restFactor*lastStep, time.Until(*until)))
			return
		}
		rest(ctx, time.Until(*until))
	}
}

func rest(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
