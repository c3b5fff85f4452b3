// Package certs issues and rotates the webhook's serving certificate, which all
// replicas share through one Secret.
package certs

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"
)

// clockSkew backdates a certificate for API servers whose clocks run behind.
const clockSkew = time.Hour

// Settings say what to issue and how fast to rotate.
type Settings struct {
	// Host is the name or address by which the API server calls the webhook.
	Host     string
	Lifetime time.Duration
	// Overlap is how long every API server and replica gets to see one step of a
	// rotation before the next is taken.
	Overlap time.Duration
}

// Pair is a self-signed certificate and its key, in PEM. There is no CA key to steal.
type Pair struct{ Cert, Key []byte }

// Keyring is the state of a rotation. A certificate is trusted before it is
// served and for a while after, so no request meets one that it does not trust.
type Keyring struct {
	Previous []byte
	Current  Pair
	Next     Pair
	// Since is when Next was first seen to be trusted, or when Previous was retired.
	Since time.Time
	// Requested asks for a rotation now.
	Requested bool
}

// Bundle returns the certificates that the API server should trust.
func (k Keyring) Bundle() []byte { return slices.Concat(k.Previous, k.Current.Cert, k.Next.Cert) }

// Usable reports whether Current is a certificate with its key.
func (k Keyring) Usable() bool {
	_, err := tls.X509KeyPair(k.Current.Cert, k.Current.Key)
	return err == nil
}

// Advance takes the next step of a rotation if one is due, and says how long
// until the one after. trusted is the bundle that the API server has now.
func (k Keyring) Advance(s Settings, trusted []byte, now time.Time) (next Keyring, wait time.Duration, err error) {
	current, err := k.Current.load(s.Host, now)
	if err != nil {
		// Nothing can be served, so there is nothing to keep working.
		issued, err := issue(s, now)
		return Keyring{Current: issued}, s.Overlap, err
	}
	if _, err := k.Next.load(s.Host, now); err != nil {
		k.Next = Pair{}
	}
	settling := k.Since.Add(s.Overlap).Sub(now)
	due := current.Leaf.NotAfter.Add(-s.Lifetime / 3).Sub(now)
	switch {
	case k.Next.Cert != nil && !bytes.Contains(trusted, k.Next.Cert):
		k.Since = time.Time{}
	case k.Next.Cert != nil && k.Since.IsZero():
		k.Since = now
	case (k.Next.Cert != nil || k.Previous != nil) && settling > 0:
		return k, settling, nil
	case k.Next.Cert != nil:
		k.Previous, k.Current, k.Next, k.Since = k.Current.Cert, k.Next, Pair{}, now
	case k.Previous != nil:
		k.Previous, k.Since = nil, time.Time{}
	case k.Requested || due <= 0:
		k.Requested, k.Since = false, time.Time{}
		k.Next, err = issue(s, now)
	default:
		return k, due, nil
	}
	return k, s.Overlap, err
}

func (p Pair) load(host string, now time.Time) (*tls.Certificate, error) {
	certificate, err := tls.X509KeyPair(p.Cert, p.Key)
	if err != nil {
		return nil, err
	}
	if now.After(certificate.Leaf.NotAfter) {
		return nil, fmt.Errorf("the certificate expired at %s", certificate.Leaf.NotAfter)
	}
	return &certificate, certificate.Leaf.VerifyHostname(host)
}

func issue(s Settings, now time.Time) (Pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Pair{}, fmt.Errorf("generating a key: %w", err)
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "narthex webhook"},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(s.Lifetime),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if ip := net.ParseIP(s.Host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{s.Host}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Pair{}, fmt.Errorf("signing a certificate: %w", err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	return Pair{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, err
}
