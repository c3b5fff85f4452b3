package monitor

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"time"

	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/internal/lockout/poll"
)

const (
	memoryCheckInterval = 20 * time.Millisecond
	tooLargeMessage     = "The cluster's workloads do not fit in the memory that Narthex can spare for this check. Raise its memory limit."
)

var errTooLarge = errors.New("the check has taken too much memory")

// withMemoryLimit returns a context that is cancelled with errTooLarge once the live heap has grown by a third of the
// space that is free under Go's memory limit. The rest is left for the simulation and for garbage.
func withMemoryLimit(ctx context.Context, c clock.Clock) (context.Context, context.CancelFunc) {
	runtime.GC() // so that the size of the live heap is current
	used, limit := heapUse()
	ceiling := used + (limit-min(used, limit))/3
	ctx, cancel := context.WithCancelCause(ctx)
	go poll.Forever(ctx, c, memoryCheckInterval, func() {
		if used, _ := heapUse(); used > ceiling {
			cancel(errTooLarge)
		}
	})
	return ctx, func() { cancel(nil) }
}

// heapUse returns the live heap after the last garbage collection, and the memory limit.
func heapUse() (used, limit uint64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64(), samples[1].Value.Uint64()
}
