package peerpods

import (
	"context"
	"log/slog"
	"net/http"
	"path"
	"slices"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/peerpod"
	"github.com/narthex-dev/narthex/test/harness"
)

// requestLog records each request as its method and the last part of its path.
type requestLog struct {
	mu       sync.Mutex
	requests []string
	// stale are the requests that accept whatever an API server has cached.
	stale []string
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func (l *requestLog) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripperFunc(func(r *http.Request) (*http.Response, error) {
		// A streaming list is always consistent. Refusing it makes the informers list as they do on an older API server.
		if r.URL.Query().Has("sendInitialEvents") {
			return &http.Response{StatusCode: http.StatusUnprocessableEntity, Body: http.NoBody}, nil
		}
		l.mu.Lock()
		l.requests = append(l.requests, r.Method+" "+path.Base(r.URL.Path))
		if r.URL.Query().Get("resourceVersion") == "0" {
			l.stale = append(l.stale, r.URL.String())
		}
		l.mu.Unlock()
		return next.RoundTrip(r)
	})
}

// await returns the requests that came before the first of a kind.
func (l *requestLog) await(t *testing.T, request string) (earlier []string) {
	t.Helper()
	harness.Eventually(t, request, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		i := slices.Index(l.requests, request)
		earlier = slices.Clone(l.requests[:max(i, 0)])
		return harness.Expect(i >= 0, l.requests)
	})
	return earlier
}

func TestATermListsPodsOnlyAfterAPoolExistsAndTheFenceIsTaken(t *testing.T) {
	f := newFixture(t)
	replica.Kill()
	t.Cleanup(f.removePool)
	t.Cleanup(f.crash)
	log, config := &requestLog{}, rest.CopyConfig(cluster.Config)
	config.Wrap(log.wrap)
	process := operator.Options{Install: operator.DefaultInstall(), MetricsAddress: "0", HealthAddress: "127.0.0.1:0"}
	process.Name = f.name // so that it need not wait for the killed replica's Lease to expire
	role := peerpod.Options{
		Admits:       func(context.Context, client.Reader, string) (bool, error) { return false, nil },
		CloudTimeout: time.Second, PollInterval: time.Second, SweepInterval: time.Second, CloudRate: 1,
	}
	stopped := make(chan error)
	go func() {
		stopped <- operator.Run(t.Context(), config, process, slog.New(slog.DiscardHandler),
			map[operator.Role]operator.Runner{operator.PeerPods: role.Run})
	}()
	t.Cleanup(func() { f.must(<-stopped) })

	// By the next renewal of its Lease, the role would have started any watch that it starts without a pool.
	log.await(t, "GET vmpools")
	harness.Eventually(t, "an idle term", func() error {
		log.mu.Lock()
		defer log.mu.Unlock()
		since := log.requests[slices.Index(log.requests, "GET vmpools"):]
		if slices.Contains(log.requests, "GET pods") {
			t.Fatalf("without a pool, the role has sent %q", log.requests)
		}
		return harness.Expect(slices.Contains(since, "PUT "+process.NameOf(operator.PeerPods)), since)
	})

	f.must(f.Create(t.Context(), harness.Parse(t,
		"{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: %s}, spec: {runtimeClassName: %[1]s, limits: {total: 1}, %s}}", f.name, external)))
	for _, list := range []string{"GET namespaces", "GET pods", "GET podvms", "GET configmaps"} {
		earlier := log.await(t, list)
		if !slices.Contains(earlier, "PUT narthex-vm-slots") && !slices.Contains(earlier[slices.Index(earlier, "GET vmpools"):], "POST leases") {
			t.Errorf("%s came before the fence was taken, after %q", list, earlier)
		}
	}
	log.mu.Lock()
	defer log.mu.Unlock()
	if len(log.stale) > 0 {
		t.Errorf("these lists may be older than the previous leader's writes: %q", log.stale)
	}
}
