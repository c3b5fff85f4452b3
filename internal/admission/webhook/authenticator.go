package webhook

import (
	"context"
	"crypto/sha256"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/internal/admission/registration"
)

// rereadInterval bounds the reads of the API server that callers without a token can cause.
const rereadInterval = 250 * time.Millisecond

// digest is the hash of a token. Looking up the token itself would leak it through timing.
type digest [sha256.Size]byte

func digestOf(token registration.Token) digest { return sha256.Sum256([]byte(token)) }

// Authenticator serves only callers that know a registered token, which the API server reads from the webhook configurations.
type Authenticator struct {
	read    func(context.Context) (registration.Configurations, error)
	overlap time.Duration
	clock   clock.Clock
	refused prometheus.Counter

	mu                   sync.RWMutex
	mutating, validating sets.Set[digest]
	// retired says until when a token that has been replaced is still accepted.
	retired map[digest]time.Time

	rereading sync.Mutex
	// lastRead is when the latest read began.
	lastRead time.Time
}

// NewAuthenticator accepts a token until overlap after it was last registered. read must not use a cache.
func NewAuthenticator(
	read func(context.Context) (registration.Configurations, error), overlap time.Duration,
	clock clock.Clock, registerer prometheus.Registerer,
) *Authenticator {
	refused := promauto.With(registerer).NewCounter(prometheus.CounterOpts{
		Name: "narthex_admission_unauthenticated_total", Help: "Requests to the webhook port that had no registered token.",
	})
	return &Authenticator{read: read, overlap: overlap, clock: clock, refused: refused, retired: map[digest]time.Time{}}
}

// ObserveMutating takes the tokens from a version of the mutating configuration.
func (a *Authenticator) ObserveMutating(configuration *admissionv1.MutatingWebhookConfiguration) {
	tokens := sets.New[digest]()
	for _, w := range configuration.Webhooks {
		tokens.Insert(digestOf(registration.TokenOf(w.ClientConfig)))
	}
	a.replace(&a.mutating, tokens)
}

// ObserveValidating takes the tokens from a version of the validating configuration.
func (a *Authenticator) ObserveValidating(configuration *admissionv1.ValidatingWebhookConfiguration) {
	tokens := sets.New[digest]()
	for _, w := range configuration.Webhooks {
		tokens.Insert(digestOf(registration.TokenOf(w.ClientConfig)))
	}
	a.replace(&a.validating, tokens)
}

func (a *Authenticator) replace(registered *sets.Set[digest], with sets.Set[digest]) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now := a.clock.Now()
	for token, until := range a.retired {
		if now.After(until) {
			delete(a.retired, token)
		}
	}
	for token := range registered.Difference(with) {
		a.retired[token] = now.Add(a.overlap)
	}
	*registered = with
}

func (a *Authenticator) accepts(token digest) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.mutating.Has(token) || a.validating.Has(token) || a.clock.Now().Before(a.retired[token])
}

// reread returns once the tokens are at least as new as the request, since an API server may
// learn of one before this replica's watch does. Requests that arrive together share one read.
func (a *Authenticator) reread(ctx context.Context) {
	arrived := a.clock.Now()
	a.rereading.Lock()
	defer a.rereading.Unlock()
	if a.lastRead.After(arrived) || ctx.Err() != nil {
		return
	}
	a.clock.Sleep(rereadInterval - a.clock.Since(a.lastRead))
	a.lastRead = a.clock.Now()
	// Others rely on this read, so its caller may not cancel it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), defaultTimeout)
	defer cancel()
	if current, err := a.read(ctx); err == nil {
		a.ObserveMutating(current.Mutating)
		a.ObserveValidating(current.Validating)
	}
}

// Wrap gives next the requests that have a token, with that removed from their path.
func (a *Authenticator) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, route := registration.CutToken(r.URL.Path)
		presented := digestOf(token)
		if !a.accepts(presented) {
			a.reread(r.Context())
			if !a.accepts(presented) {
				a.refused.Inc()
				http.Error(w, "Narthex answers only the API server", http.StatusForbidden)
				return
			}
		}
		r.URL.Path, r.URL.RawPath = route, ""
		next.ServeHTTP(w, r)
	})
}
