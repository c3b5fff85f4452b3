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
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/certwatcher"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/tenant/proxy"
)

// ProxyOptions configure the tenant-proxy role.
type ProxyOptions struct {
	// Listen is where the proxy listens, and Address the HOST:PORT that tenants are given.
	Listen, Address string
	// CertDir has tls.crt and tls.key. Without it the proxy signs its own, as a kubelet does.
	CertDir string
}

// Run runs the tenant-proxy role until ctx ends.
func (o ProxyOptions) Run(ctx context.Context, env operator.Env) error {
	mgr, err := env.NewManager(cache.Options{})
	if err != nil {
		return err
	}
	tenants, err := mgr.GetCache().GetInformer(ctx, &v1alpha1.Tenant{})
	if err != nil {
		return err
	}
	handler, err := proxy.New(mgr.GetConfig(), mgr.GetCache(), mgr.GetAPIReader())
	if err != nil {
		return err
	}
	if err := mgr.Add(proxyServer{ProxyOptions: o, handler: handler}); err != nil {
		return err
	}
	env.SetReadyCheck(func(*http.Request) error {
		if !tenants.HasSynced() {
			return errors.New("the Tenants have not been read yet")
		}
		return nil
	})
	return mgr.Start(ctx)
}

type proxyServer struct {
	ProxyOptions
	handler http.Handler
}

func (p proxyServer) Start(ctx context.Context) error {
	certificate, err := p.certificate(ctx)
	if err != nil {
		return err
	}
	server := &http.Server{
		Addr:              p.Listen,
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
	if p.CertDir != "" {
		files, err := certwatcher.New(filepath.Join(p.CertDir, "tls.crt"), filepath.Join(p.CertDir, "tls.key"))
		if err != nil {
			return nil, err
		}
		go func() { _ = files.Start(ctx) }() // it logs its failures, and keeps the last good pair
		return files.GetCertificate, nil
	}
	own := sync.OnceValues(func() (*tls.Certificate, error) {
		host, _, _ := net.SplitHostPort(p.Address)
		cert, key, err := certutil.GenerateSelfSignedCertKey(host, nil, nil)
		pair, pairErr := tls.X509KeyPair(cert, key)
		return &pair, cmp.Or(err, pairErr)
	})
	return func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return own() }, nil
}
