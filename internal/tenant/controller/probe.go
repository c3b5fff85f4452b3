package controller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
)

const (
	// Each tenant is probed and reconciled every probeInterval, or every readingInterval while its session starts.
	probeInterval   = 10 * time.Second
	readingInterval = 500 * time.Millisecond
	// minProbeInterval keeps a tenant from causing a busy loop, for example by making its sessions end.
	minProbeInterval = 100 * time.Millisecond
	// resyncInterval reconciles a Tenant whose probe is slow to answer.
	resyncInterval = 15 * time.Second
	// requestTimeout bounds the controller's own requests to a tenant.
	requestTimeout = 10 * time.Second
	// tooLargeDelay is how long a tenant that was too large is left unread.
	tooLargeDelay = time.Minute
)

// newestMinor is the Kubernetes version of the API types. A newer server's fields would be dropped silently.
const newestMinor = 37

// session is a syncer session with the goroutine that probes it.
type session struct {
	*syncer.Session
	server rest.Interface
	clock  clock.Clock
	// wake asks for a probe, and notBefore is the earliest time for the first.
	wake      signal
	notBefore time.Time
	prober    *task
	result    atomic.Pointer[probeResult]
}

// probeResult is the outcome of one probe. Without a problem or a hold, the tenant is being synced.
type probeResult struct {
	problem *conditionError
	// compared is set once the session has compared the tenant with the host. Until then, hold is not known.
	compared bool
	hold     *v1alpha1.TenantHold
	// restartDelay is set if the session must be replaced. The new one maintains the tenant's
	// guards on the host at once, but does not read the tenant before this delay has passed.
	restartDelay time.Duration
}

func (r *probeResult) endsSession() bool { return r.restartDelay > 0 }

// lastResult is nil until the first probe has finished.
func (s *session) lastResult() *probeResult { return s.result.Load() }

func (s *session) stop() {
	s.prober.stop()
	s.Stop()
}

// runProbes calls report after each probe, until ctx ends or a probe ends the session.
func (s *session) runProbes(ctx context.Context, report func()) {
	for s.clock.Now().Before(s.notBefore) {
		if !s.wake.wait(ctx, s.clock.After(s.notBefore.Sub(s.clock.Now()))) {
			return
		}
		report()
		s.clock.Sleep(minProbeInterval)
	}
	for {
		earliestNext := s.clock.After(minProbeInterval)
		result := s.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		s.result.Store(&result)
		if result.endsSession() {
			s.Stop()
			return
		}
		report()

		interval := wait.Jitter(probeInterval, 0.2)
		if result.problem != nil && result.problem.reason == reasonReading {
			interval = readingInterval
		}
		<-earliestNext
		if !s.wake.wait(ctx, s.clock.After(interval)) {
			return
		}
	}
}

func (s *session) probe(ctx context.Context) probeResult {
	if err := s.checkVersion(ctx); err != nil {
		return resultOf(nil, err)
	}
	return resultOf(s.Probe(ctx))
}

func resultOf(hold *v1alpha1.TenantHold, err error) probeResult {
	switch {
	case err == nil:
		return probeResult{compared: true, hold: hold}
	case errors.Is(err, errUnsupported):
		return probeResult{problem: &conditionError{reasonUnsupported, err}, restartDelay: probeInterval}
	case errors.Is(err, syncer.ErrTooLarge):
		err = fmt.Errorf("%w; raise spec.quota.bytes, or have the tenant delete some", err)
		return probeResult{problem: &conditionError{reasonTooLarge, err}, restartDelay: tooLargeDelay}
	case errors.Is(err, syncer.ErrStale):
		return probeResult{problem: &conditionError{reasonReading, err}, restartDelay: minProbeInterval}
	case errors.Is(err, syncer.ErrReading):
		return probeResult{problem: &conditionError{reasonReading, err}}
	}
	return probeResult{problem: &conditionError{reasonUnreachable, err}}
}

var errUnsupported = fmt.Errorf("this build syncs Kubernetes up to 1.%d", newestMinor)

func (s *session) checkVersion(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	data, err := s.server.Get().AbsPath("/version").DoRaw(ctx)
	if err != nil {
		return err
	}
	var info apiversion.Info
	if err := json.Unmarshal(data, &info); err != nil {
		return fmt.Errorf("reading the API server's version: %w", err)
	}
	if !isSupported(info.GitVersion) {
		return errUnsupported
	}
	return nil
}

func isSupported(gitVersion string) bool {
	parsed, err := version.ParseGeneric(gitVersion)
	return err == nil && parsed.LessThan(version.MajorMinor(1, newestMinor+1))
}
