package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"time"
)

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
