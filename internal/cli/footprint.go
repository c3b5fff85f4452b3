package cli

import (
	"context"
	"log/slog"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// memoryLimitShare leaves room for what the Go runtime does not count: the program's code, and the kernel's buffers.
const memoryLimitShare = 0.85

// followMemoryLimit makes the garbage collector work harder near the container's memory limit, instead of
// letting the kernel kill the process. It follows a resize too, and yields to GOMEMLIMIT.
func followMemoryLimit(ctx context.Context, log *slog.Logger) {
	if _, err := memlimit.Set(memlimit.WithRatio(memoryLimitShare), memlimit.WithRefreshInterval(ctx, time.Minute)); err != nil {
		log.Warn("could not read the container's memory limit", "error", err)
	}
}

// limitFootprint trades a little CPU for memory, which every replica holds all day.
func limitFootprint() {
	runtime.MemProfileRate = 0 // a library links the profiler in, but nothing serves it
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	releaseStartupCode()
	// Building the clients, reading the cluster and becoming leader each run much code once.
	for delay := 25 * time.Millisecond; delay < 10*time.Second; delay *= 2 {
		time.AfterFunc(delay, releaseStartupCode)
	}
}
