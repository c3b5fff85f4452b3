package harness

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

// Quantile returns the sample that a share q of the others are below.
func Quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)-1))]
}

// Target prints a figure beside its limit, and fails the benchmark above it.
func Target(b *testing.B, what string, got, limit float64) {
	b.Helper()
	fmt.Printf("%-72s %6.2f (limit %g)\n", what, got, limit)
	if got > limit {
		b.Errorf("%s: %.2f is above %g", what, got, limit)
	}
}
