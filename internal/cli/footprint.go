package cli

import (
	"os"
	"runtime"
	"runtime/debug"
)

// limitFootprint trades a little CPU for memory, which every replica holds all day.
func limitFootprint() {
	runtime.MemProfileRate = 0 // a library links the profiler in, but nothing serves it
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	releaseStartupCode()
}
