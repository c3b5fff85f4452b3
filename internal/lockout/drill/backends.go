package drill

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
	"github.com/narthex-dev/narthex/internal/pki"
)

const loopback = "127.0.0.1"

// mode is what happens to a call to a dead webhook.
type mode int

const (
	// answering is for the time before the loss, when every webhook is up.
	answering mode = iota
	// hanging holds calls to Ignore webhooks until they time out. For a Fail
	// webhook the outcome is the same either way, so it fails at once.
	hanging
	failing
)

// fakeBackends is one server on loopback for every address in the input. A webhook
// admits everything unchanged, but only while its Service has a ready pod with the right port.
type fakeBackends struct {
	address       netip.AddrPort
	caBundle      []byte
	cluster       *model.Cluster
	server        *http.Server
	routes        *http.ServeMux
	prerequisites simulate.Prerequisites
	timeline      *timeline

	mu         sync.Mutex
	mode       mode
	released   chan struct{}
	hung       bool
	ready      map[model.ServicePort]bool
	routeCount int
}

func startFakeBackends(ctx context.Context, c *model.Cluster, prerequisites simulate.Prerequisites, t *timeline) (*fakeBackends, error) {
	// The API server checks the validity against the real time, whatever the drill's clock says.
	pair, err := pki.SelfSigned(pki.Request{Hosts: []string{loopback}, NotAfter: time.Now().Add(24 * time.Hour)})
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	b := &fakeBackends{
		address: netip.MustParseAddrPort(listener.Addr().String()), caBundle: pair.Cert, routes: http.NewServeMux(),
		cluster: c, prerequisites: prerequisites, timeline: t, released: make(chan struct{}),
	}
	b.server = &http.Server{
		Handler: b.routes, TLSConfig: &tls.Config{Certificates: []tls.Certificate{*certificate}}, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = b.server.ServeTLS(listener, "", "") }() // stop ends it
	return b, nil
}

func (b *fakeBackends) stop() { _ = b.server.Close() }

func (b *fakeBackends) setMode(m mode) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.released)
	b.mode, b.released, b.ready, b.hung = m, make(chan struct{}), nil, false
}

func (b *fakeBackends) setReady(ready map[model.ServicePort]bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ready = ready
}

func (b *fakeBackends) hasHung() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.hung
}

// call reports whether a backend answers. If not, it may return a channel to hang on.
func (b *fakeBackends) call(backend simulate.Backend, mayHang bool) (answers bool, hang <-chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.mode == answering || !backend.Broken && (backend.Port == nil || b.ready[*backend.Port]):
		return true, nil
	case b.mode == hanging && mayHang:
		b.hung = true
		return false, b.released
	default:
		return false, nil
	}
}

// route returns the URL of a new handler.
func (b *fakeBackends) route(handler http.HandlerFunc) string {
	b.routeCount++
	path := fmt.Sprint("/", b.routeCount)
	b.routes.Handle(path, handler)
	return "https://" + b.address.String() + path
}

func (b *fakeBackends) webhook(name string, backend simulate.Backend, failsOpen bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "not a review", http.StatusBadRequest)
			return
		}
		request := review.Request
		answers, hang := b.call(backend, failsOpen)
		if answers {
			review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: request.UID, Allowed: true}
			_ = json.NewEncoder(w).Encode(review) // the API server reports a broken answer
			return
		}
		what := string(request.Operation) + " of " + strings.TrimSuffix(request.Resource.Resource+"/"+request.SubResource, "/")
		if request.Namespace != "" {
			what += " in " + request.Namespace
		}
		if hang != nil {
			b.timeline.note("The webhook %s is down, and holds up %s", name, what)
			select {
			case <-hang:
			case <-r.Context().Done():
			}
		} else if !failsOpen {
			b.timeline.note("The webhook %s is down, so %s is refused", name, what)
		}
		http.Error(w, "no ready pod", http.StatusServiceUnavailable)
	}
}

// converter is a conversion webhook that changes only the apiVersion.
func (b *fakeBackends) converter(backend simulate.Backend) http.HandlerFunc {
	return b.whileUp(backend, func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			metav1.TypeMeta
			Request struct {
				UID     string           `json:"uid"`
				Version string           `json:"desiredAPIVersion"`
				Objects []map[string]any `json:"objects"`
			} `json:"request"`
		}
		_ = json.NewDecoder(r.Body).Decode(&review) // after an error the UID is wrong, which the API server reports
		for _, object := range review.Request.Objects {
			object["apiVersion"] = review.Request.Version
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"apiVersion": review.APIVersion, "kind": review.Kind, "response": map[string]any{
			"uid": review.Request.UID, "convertedObjects": review.Request.Objects, "result": metav1.Status{Status: metav1.StatusSuccess},
		}})
	})
}

// aggregate serves an API that has no resources.
func (b *fakeBackends) aggregate(groupVersion string, backend simulate.Backend) {
	b.routes.Handle("/apis/"+groupVersion, b.whileUp(backend, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: groupVersion,
		})
	}))
}

func (b *fakeBackends) whileUp(backend simulate.Backend, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if answers, _ := b.call(backend, false); !answers {
			http.Error(w, "no ready pod", http.StatusServiceUnavailable)
			return
		}
		serve(w, r)
	}
}
