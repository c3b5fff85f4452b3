//go:build e2e && linux

package e2e

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/test/harness"
)

const (
	loadWorkers   = 4
	loadPerSecond = 50
	maxLoadTime   = 5 * time.Minute
	minRequests   = 100
)

// underLoad creates pods as dry runs while disturb runs, and fails the test if
// any request fails or any pod comes back without the policy's edit.
func underLoad(t *testing.T, c *harness.Client, disturb func()) {
	t.Helper()
	running, stop := context.WithTimeout(t.Context(), maxLoadTime)
	limiter := rate.NewLimiter(loadPerSecond, loadWorkers)
	var workers sync.WaitGroup
	var sent atomic.Int64
	for range loadWorkers {
		workers.Go(func() {
			for limiter.Wait(running) == nil {
				pod := harness.Pod("default", "load")
				if err := c.Create(t.Context(), pod, client.DryRunAll); err != nil || pod.Spec.NodeSelector["pool"] != "sandbox" {
					t.Errorf("request %d: got %v and the selector %v", sent.Load(), err, pod.Spec.NodeSelector)
					stop()
				}
				sent.Add(1)
			}
		})
	}
	defer func() {
		stop()
		workers.Wait()
		t.Logf("%d requests", sent.Load())
	}()
	// The load must span the disturbance, with connections open before and in use after.
	more := func() {
		goal := sent.Load() + minRequests
		harness.Eventually(t, "the load", func() error { return harness.Expect(sent.Load() >= goal || t.Failed(), sent.Load()) })
	}
	more()
	disturb()
	more()
}
