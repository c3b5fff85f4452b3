package operator

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// memoryLimitShare leaves room for what the Go runtime does not count: the program's code, and the kernel's buffers.
	memoryLimitShare = 0.85
	// gcPercent trades a little CPU for memory, which every replica and every relay holds all day.
	gcPercent = 40
)

// TuneMemory configures the Go runtime for a process that runs for long. GOGC overrides it.
func TuneMemory() {
	runtime.MemProfileRate = 0 // a library links the profiler in, but nothing serves it
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}

// FollowMemoryLimit makes the garbage collector work harder near the container's memory limit, instead of
// letting the kernel kill the process. It follows a resize too. GOMEMLIMIT overrides it.
func FollowMemoryLimit(ctx context.Context, log *slog.Logger) {
	if _, err := memlimit.Set(memlimit.WithRatio(memoryLimitShare), memlimit.WithRefreshInterval(ctx, time.Minute)); err != nil {
		log.Warn("could not read the container's memory limit", "error", err)
	}
}
