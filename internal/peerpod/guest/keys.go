package guest

import (
	"cmp"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"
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
func NewKeyPair(usage x509.ExtKeyUsage) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{Organization: []string{"narthex"}}, NotBefore: time.Now().Add(-skew), NotAfter: time.Now().Add(lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage}, BasicConstraintsValid: true,
	}
	if usage == x509.ExtKeyUsageServerAuth {
		template.DNSNames = []string{serverName}
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return KeyPair{Certificate: encode("CERTIFICATE", certificate), Key: encode("PRIVATE KEY", private)}, cmp.Or(certificateErr, keyErr)
}

// ClientConfig returns the TLS settings that reach the one VM with that certificate.
func (p KeyPair) ClientConfig(serverCertificate string) (*tls.Config, error) {
	own, err := tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(serverCertificate)) {
		return nil, errors.New("the VM has no certificate")
	}
	return &tls.Config{MinVersion: tls.VersionTLS13, ServerName: serverName, RootCAs: roots, Certificates: []tls.Certificate{own}}, err
}
