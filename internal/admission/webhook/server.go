package webhook

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/utils/clock"
)

// maxRequestTime is the longest that an API server waits for a webhook.
const maxRequestTime = 30 * time.Second

// Server is the HTTPS server of the webhooks.
type Server struct {
	Handler http.Handler
	TLS     *tls.Config
	// DrainDelay is how long to go on serving after being told to stop, while
	// the API server may still send requests to this replica.
	DrainDelay time.Duration
	Clock      clock.Clock
	Log        *slog.Logger

	draining atomic.Bool
}

// Draining reports whether the server has been told to stop.
func (s *Server) Draining() bool { return s.draining.Load() }

// Serve serves until ctx has ended, the delay has passed and the last request is answered.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if s.Draining() {
				// Closing an idle connection races with its next request. This does not.
				w.Header().Set("Connection", "close")
			}
			s.Handler.ServeHTTP(w, r)
		}),
		TLSConfig: s.TLS, Protocols: &http.Protocols{},
		ReadHeaderTimeout: defaultTimeout, ReadTimeout: maxRequestTime, WriteTimeout: 2 * maxRequestTime,
		// Longer than the API server's 90 s, so that it is the one to close.
		IdleTimeout: 2 * time.Minute,
		ErrorLog:    slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
	}
	// HTTP/2 would pin an API server to one replica.
	server.Protocols.SetHTTP1(true)

	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(listener, "", "") }()
	select {
	case err := <-failed:
		return fmt.Errorf("serving webhooks: %w", err)
	case <-ctx.Done():
	}
	s.draining.Store(true)
	s.Log.Info("draining", "delay", s.DrainDelay.String())
	s.Clock.Sleep(s.DrainDelay)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxRequestTime)
	defer cancel()
	return server.Shutdown(ctx)
}
