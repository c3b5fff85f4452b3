package guest

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"time"

	"github.com/narthex-dev/narthex/internal/pki"
)

const (
	serverName = "podvm-server"
	// skew allows for a VM whose clock is not yet set.
	skew     = 24 * time.Hour
	lifetime = 730 * 24 * time.Hour
)

// KeyPair is one end of one VM's mutual TLS, in PEM. Each end signs its own certificate
// and trusts only the other's, so no key is shared between two VMs, or by both ends.
type KeyPair struct{ Certificate, Key string }

// NewKeyPair makes a pair for x509.ExtKeyUsageServerAuth or x509.ExtKeyUsageClientAuth.
func NewKeyPair(usage x509.ExtKeyUsage, now time.Time) (KeyPair, error) {
	request := pki.Request{
		Organizations: []string{"narthex"}, NotBefore: now.Add(-skew), NotAfter: now.Add(lifetime), ExtKeyUsage: []x509.ExtKeyUsage{usage},
	}
	if usage == x509.ExtKeyUsageServerAuth {
		request.Hosts = []string{serverName}
	}
	pair, err := pki.SelfSigned(request)
	if err != nil {
		return KeyPair{}, err
	}
	return KeyPair{Certificate: string(pair.Cert), Key: string(pair.Key)}, nil
}

// ClientConfig returns the TLS settings that reach the one VM with that certificate.
func (p KeyPair) ClientConfig(serverCertificate string) (*tls.Config, error) {
	own, err := tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(serverCertificate)) {
		return nil, errors.New("the VM has no certificate")
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, ServerName: serverName, RootCAs: roots, Certificates: []tls.Certificate{own}}, nil
}
