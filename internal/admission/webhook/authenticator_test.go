package webhook

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/internal/admission/registration"
)

// tokenFixture has configurations whose changes no watch delivers.
type tokenFixture struct {
	*Authenticator
	stored registration.Token
	reads  int
}

func newTokenFixture() *tokenFixture {
	f := &tokenFixture{stored: registration.NewToken()}
	f.Authenticator = NewAuthenticator(func(context.Context) (registration.Configurations, error) {
		f.reads++
		_, webhooks := registration.Plan{Endpoint: registration.Endpoint{Token: f.stored}}.Webhooks()
		return registration.Configurations{
			Mutating: &admissionv1.MutatingWebhookConfiguration{}, Validating: &admissionv1.ValidatingWebhookConfiguration{Webhooks: webhooks},
		}, nil
	}, time.Minute, clock.RealClock{}, prometheus.NewRegistry())
	return f
}

func (f *tokenFixture) serves(t *testing.T, token registration.Token) (served bool) {
	path := registration.MutatePath
	if token != "" {
		path = "/" + string(token) + path
	}
	f.Wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { served = r.URL.Path == registration.MutatePath })).
		ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, nil))
	return served
}

func TestATokenIsAcceptedFromItsRegistrationUntilTheOverlapEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newTokenFixture()
		first, second := f.stored, registration.NewToken()
		for i, step := range []struct {
			after             time.Duration
			stored, presented registration.Token
			want              bool
		}{
			{0, first, first, true}, {0, first, second, false}, {0, first, "", false},
			{0, second, second, true}, {59 * time.Second, second, first, true}, {2 * time.Second, second, first, false},
			{0, "", "", true}, {time.Hour, "", second, false},
		} {
			time.Sleep(step.after + time.Millisecond) // the bubble's clock
			f.stored = step.stored
			if got := f.serves(t, step.presented); got != step.want {
				t.Errorf("step %d: served is %t", i, got)
			}
		}
	})
}

func TestCallersWithoutATokenShareTheirReads(t *testing.T) {
	f, start := newTokenFixture(), time.Now()
	var callers sync.WaitGroup
	for range 200 {
		callers.Go(func() {
			if f.serves(t, "") {
				t.Error("a caller without a token was served")
			}
		})
	}
	callers.Wait()
	if limit := 1 + int(time.Since(start)/rereadInterval); f.reads > min(limit, 100) {
		t.Errorf("the callers caused %d reads in %s", f.reads, time.Since(start))
	}
}
