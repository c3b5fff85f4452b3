package tenant

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"
)

type proxyServer struct {
	Options
	handler http.Handler
}

func (proxyServer) NeedLeaderElection() bool { return false }

func (p proxyServer) Start(ctx context.Context) error {
	certificate, err := p.certificate(ctx)
	if err != nil {
		return err
	}
	server := &http.Server{
		Addr:              p.ProxyListen,
		Handler:           p.handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          log.New(io.Discard, "", 0),
		Protocols:         new(http.Protocols),
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert, GetCertificate: certificate},
	}
	server.Protocols.SetHTTP1(true)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ListenAndServeTLS("", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// certificate follows the operator's files, or else signs its own at the first handshake.
func (p proxyServer) certificate(ctx context.Context) (func(*tls.ClientHelloInfo) (*tls.Certificate, error), error) {
	if p.ProxyCertDir != "" {
		files, err := certwatcher.New(filepath.Join(p.ProxyCertDir, "tls.crt"), filepath.Join(p.ProxyCertDir, "tls.key"))
		if err != nil {
			return nil, err
		}
		go func() { _ = files.Start(ctx) }() // it logs its failures, and keeps the last good pair
		return files.GetCertificate, nil
	}
	own := sync.OnceValues(func() (*tls.Certificate, error) {
		host, _, _ := net.SplitHostPort(p.ProxyAddress)
		cert, key, err := certutil.GenerateSelfSignedCertKey(host, nil, nil)
		pair, pairErr := tls.X509KeyPair(cert, key)
		return &pair, cmp.Or(err, pairErr)
	})
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own() }, nil
}
