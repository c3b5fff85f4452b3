package monitor

import (
	"context"
	"errors"
	"runtime"
	"runtime/metrics"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	memoryCheckInterval = 20 * time.Millisecond
	tooLargeMessage     = "The cluster's workloads do not fit in the memory that Narthex can spare for this check. Raise its memory limit."
)

var errTooLarge = errors.New("the check has taken too much memory")

// withinMemory returns a context that ends with errTooLarge once the live heap has taken a third of the room
// that it has now under Go's memory limit. The rest is for the simulation, and for the webhooks.
func withinMemory(ctx context.Context) (context.Context, context.CancelFunc) {
	runtime.GC() // so that the figure is of now
	live, limit := heapUse()
	ceiling := live + (limit-min(live, limit))/3
	ctx, cancel := context.WithCancelCause(ctx)
	go wait.UntilWithContext(ctx, func(context.Context) {
		if live, _ := heapUse(); live > ceiling {
			cancel(errTooLarge)
		}
	}, memoryCheckInterval)
	return ctx, func() { cancel(nil) }
}

// heapUse returns what the last collection found in use, and the limit.
func heapUse() (live, limit uint64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/gomemlimit:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64(), samples[1].Value.Uint64()
}
