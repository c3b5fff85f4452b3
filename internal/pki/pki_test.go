package pki_test

import (
	"crypto/x509"
	"encoding/pem"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narthex-dev/narthex/internal/pki"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func server() pki.Request {
	return pki.Request{
		CommonName: "web", Organizations: []string{"acme"}, Hosts: []string{"web.example", "127.0.0.1", "::1"},
		NotBefore: now, NotAfter: now.Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
}

func newCA(t *testing.T) pki.CA {
	t.Helper()
	ca, err := pki.NewCA(pki.Request{CommonName: "ca", NotBefore: now.Add(-time.Hour), NotAfter: now.Add(24 * time.Hour)})
	if err != nil {
		t.Fatal(err)
	}
	return ca
}

func leaf(t *testing.T, pair pki.Pair, err error) *x509.Certificate {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	parsed, err := pair.TLS()
	if err != nil {
		t.Fatal(err)
	}
	return parsed.Leaf
}

func TestVerification(t *testing.T) {
	ca := newCA(t)
	pair, err := ca.Issue(server())
	issued := leaf(t, pair, err)
	own, err := pki.SelfSigned(server())
	selfSigned := leaf(t, own, err)

	for name, c := range map[string]struct {
		cert  *x509.Certificate
		root  []byte
		host  string
		after time.Duration
		usage x509.ExtKeyUsage
		valid bool
	}{
		"by DNS name":              {cert: issued, root: ca.Cert, host: "web.example", valid: true},
		"by IPv4 address":          {cert: issued, root: ca.Cert, host: "127.0.0.1", valid: true},
		"by IPv6 address":          {cert: issued, root: ca.Cert, host: "::1", valid: true},
		"as a server":              {cert: issued, root: ca.Cert, usage: x509.ExtKeyUsageServerAuth, valid: true},
		"as a client":              {cert: issued, root: ca.Cert, usage: x509.ExtKeyUsageClientAuth},
		"for another host":         {cert: issued, root: ca.Cert, host: "db.example"},
		"against another CA":       {cert: issued, root: newCA(t).Cert},
		"too early":                {cert: issued, root: ca.Cert, after: -time.Second},
		"too late":                 {cert: issued, root: ca.Cert, after: time.Hour + time.Second},
		"self-signed, and trusted": {cert: selfSigned, root: own.Cert, host: "web.example", valid: true},
		"self-signed, against CA":  {cert: selfSigned, root: ca.Cert},
	} {
		t.Run(name, func(t *testing.T) {
			roots := x509.NewCertPool()
			roots.AppendCertsFromPEM(c.root)
			_, err := c.cert.Verify(x509.VerifyOptions{
				Roots: roots, DNSName: c.host, CurrentTime: now.Add(c.after), KeyUsages: []x509.ExtKeyUsage{c.usage},
			})
			if (err == nil) != c.valid {
				t.Errorf("got error %v, want valid: %t", err, c.valid)
			}
		})
	}
}

func TestContents(t *testing.T) {
	for name, c := range map[string]struct {
		keyType   pki.KeyType
		keyUsage  x509.KeyUsage
		algorithm x509.PublicKeyAlgorithm
	}{
		"default": {algorithm: x509.ECDSA},
		"RSA":     {keyType: pki.RSA2048, keyUsage: x509.KeyUsageKeyEncipherment, algorithm: x509.RSA},
	} {
		t.Run(name, func(t *testing.T) {
			request := server()
			request.KeyType, request.KeyUsage = c.keyType, c.keyUsage
			pair, err := pki.SelfSigned(request)
			cert := leaf(t, pair, err)
			if cert.PublicKeyAlgorithm != c.algorithm || cert.KeyUsage != x509.KeyUsageDigitalSignature|c.keyUsage || cert.IsCA {
				t.Errorf("got algorithm %v, key usage %v, CA %t", cert.PublicKeyAlgorithm, cert.KeyUsage, cert.IsCA)
			}
			if cert.Subject.CommonName != "web" || !slices.Equal(cert.Subject.Organization, []string{"acme"}) {
				t.Errorf("got subject %v", cert.Subject)
			}
			if block, _ := pem.Decode(pair.Key); block.Type != "PRIVATE KEY" {
				t.Errorf("the key is a %s", block.Type)
			}
		})
	}
}

func TestIssueRefusesBadInput(t *testing.T) {
	ca := newCA(t)
	notCA, err := pki.SelfSigned(server())
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		ca      pki.Pair
		request pki.Request
		want    string
	}{
		"empty CA":           {request: server(), want: "loading the CA"},
		"another CA's key":   {ca: pki.Pair{Cert: ca.Cert, Key: notCA.Key}, request: server(), want: "does not match"},
		"not a CA":           {ca: notCA, request: server(), want: "may not sign"},
		"no validity period": {ca: ca.Pair, want: "NotAfter"},
		"unknown key type":   {ca: ca.Pair, request: pki.Request{NotAfter: now, KeyType: 9}, want: "unknown key type"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := (pki.CA{Pair: c.ca}).Issue(c.request); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got error %v, want one with %q", err, c.want)
			}
		})
	}
}
