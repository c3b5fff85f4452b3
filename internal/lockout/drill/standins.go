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

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/narthex-dev/narthex/internal/lockout"
)

const loopback = "127.0.0.1"

// mode is what a call to a dead webhook meets.
type mode int

const (
	// answering is for the time before the loss, when none is dead.
	answering mode = iota
	// hanging holds calls to Ignore webhooks until they time out. For a Fail
	// webhook the outcome is the same either way, so it fails at once.
	hanging
	failing
)

// standIns is one server on loopback for every address in the input. A webhook
// admits everything unchanged, but only while its Service has a ready pod.
type standIns struct {
	address       netip.AddrPort
	bundle        []byte
	server        *http.Server
	routes        *http.ServeMux
	prerequisites lockout.Prerequisites
	timeline      *timeline

	mu       sync.Mutex
	mode     mode
	released chan struct{}
	hung     bool
	up       map[lockout.Ref]bool
	count    int
}

func startStandIns(ctx context.Context, prerequisites lockout.Prerequisites, t *timeline) (*standIns, error) {
	bundle, key, err := certutil.GenerateSelfSignedCertKey(loopback, nil, nil)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(bundle, key)
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", loopback+":0")
	if err != nil {
		return nil, err
	}
	s := &standIns{
		address: netip.MustParseAddrPort(listener.Addr().String()), bundle: bundle, routes: http.NewServeMux(),
		prerequisites: prerequisites, timeline: t, released: make(chan struct{}),
	}
	s.server = &http.Server{
		Handler: s.routes, TLSConfig: &tls.Config{Certificates: []tls.Certificate{certificate}}, ErrorLog: log.New(io.Discard, "", 0),
	}
	go func() { _ = s.server.ServeTLS(listener, "", "") }() // it ends with stop
	return s, nil
}

func (s *standIns) stop() { _ = s.server.Close() }

func (s *standIns) setMode(m mode) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.released)
	s.mode, s.released, s.up, s.hung = m, make(chan struct{}), nil, false
}

func (s *standIns) setUp(up map[lockout.Ref]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.up = up
}

func (s *standIns) hasHung() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hung
}

// call reports whether a backend answers. If not, it may return a channel to hang on.
func (s *standIns) call(backend lockout.Backend, mayHang bool) (answers bool, hang <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.mode == answering || !backend.Broken && (backend.Service == nil || s.up[*backend.Service]):
		return true, nil
	case s.mode == hanging && mayHang:
		s.hung = true
		return false, s.released
	default:
		return false, nil
	}
}

// route returns the URL of a new handler.
func (s *standIns) route(handler http.HandlerFunc) string {
	s.count++
	path := fmt.Sprint("/", s.count)
	s.routes.Handle(path, handler)
	return "https://" + s.address.String() + path
}

func (s *standIns) webhook(name string, backend lockout.Backend, failsOpen bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
			http.Error(w, "not a review", http.StatusBadRequest)
			return
		}
		request := review.Request
		answers, hang := s.call(backend, failsOpen)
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
			s.timeline.note("The webhook %s is down, and holds up %s", name, what)
			select {
			case <-hang:
			case <-r.Context().Done():
			}
		} else if !failsOpen {
			s.timeline.note("The webhook %s is down, so %s is refused", name, what)
		}
		http.Error(w, "no ready pod", http.StatusServiceUnavailable)
	}
}

// converter changes nothing but the version.
func (s *standIns) converter(backend lockout.Backend) http.HandlerFunc {
	return s.whileUp(backend, func(w http.ResponseWriter, r *http.Request) {
		var review struct {
			metav1.TypeMeta
			Request struct {
				UID     string           `json:"uid"`
				Version string           `json:"desiredAPIVersion"`
				Objects []map[string]any `json:"objects"`
			} `json:"request"`
		}
		_ = json.NewDecoder(r.Body).Decode(&review) // then the UID is wrong, and the API server says so
		for _, object := range review.Request.Objects {
			object["apiVersion"] = review.Request.Version
		}
		_ = json.NewEncoder(w).Encode(map[string]any{"apiVersion": review.APIVersion, "kind": review.Kind, "response": map[string]any{
			"uid": review.Request.UID, "convertedObjects": review.Request.Objects, "result": metav1.Status{Status: metav1.StatusSuccess},
		}})
	})
}

// aggregate serves an API that has no resources.
func (s *standIns) aggregate(groupVersion string, backend lockout.Backend) {
	s.routes.Handle("/apis/"+groupVersion, s.whileUp(backend, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(metav1.APIResourceList{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: groupVersion,
		})
	}))
}

func (s *standIns) whileUp(backend lockout.Backend, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if answers, _ := s.call(backend, false); !answers {
			http.Error(w, "no ready pod", http.StatusServiceUnavailable)
			return
		}
		serve(w, r)
	}
}
