package operator

import (
	"context"
	"log/slog"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// memoryLimitShare leaves room for what the Go runtime does not count: the program's code, and the kernel's buffers.
const memoryLimitShare = 0.85

// FollowMemoryLimit makes the garbage collector work harder near the container's memory limit, instead of
// letting the kernel kill the process. It follows a resize too, and yields to GOMEMLIMIT.
func FollowMemoryLimit(ctx context.Context, log *slog.Logger) {
	if _, err := memlimit.Set(memlimit.WithRatio(memoryLimitShare), memlimit.WithRefreshInterval(ctx, time.Minute)); err != nil {
		log.Warn("could not read the container's memory limit", "error", err)
	}
}
