// Package certs issues and rotates the webhook's serving certificate, which all
// replicas share through one Secret.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/narthex-dev/narthex/internal/pki"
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

// Keyring is the state of a rotation. A certificate is trusted before it is
// served and for a while after, so no request meets one that it does not trust.
type Keyring struct {
	Previous []byte
	Current  pki.Pair
	Next     pki.Pair
	// Since is when Next was first seen to be trusted, or when Previous was retired.
	Since time.Time
	// Requested asks for a rotation now.
	Requested bool
}

// Bundle returns the certificates that the API server should trust.
func (k Keyring) Bundle() []byte { return slices.Concat(k.Previous, k.Current.Cert, k.Next.Cert) }

// Usable reports whether Current is a certificate with its key.
func (k Keyring) Usable() bool {
	_, err := k.Current.TLS()
	return err == nil
}

// Advance takes the next step of a rotation if one is due, and says how long
// until the one after. trusted is the bundle that the API server has now.
func (k Keyring) Advance(s Settings, trusted []byte, now time.Time) (next Keyring, wait time.Duration, err error) {
	current, err := load(k.Current, s.Host, now)
	if err != nil {
		// Nothing can be served, so there is nothing to keep working.
		issued, err := issue(s, now)
		return Keyring{Current: issued}, s.Overlap, err
	}
	if _, err := load(k.Next, s.Host, now); err != nil {
		k.Next = pki.Pair{}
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
		k.Previous, k.Current, k.Next, k.Since = k.Current.Cert, k.Next, pki.Pair{}, now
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

func load(p pki.Pair, host string, now time.Time) (*tls.Certificate, error) {
	certificate, err := p.TLS()
	if err != nil {
		return nil, err
	}
	if now.After(certificate.Leaf.NotAfter) {
		return nil, fmt.Errorf("the certificate expired at %s", certificate.Leaf.NotAfter)
	}
	return certificate, certificate.Leaf.VerifyHostname(host)
}

// issue returns a self-signed certificate, so that there is no CA key to steal.
func issue(s Settings, now time.Time) (pki.Pair, error) {
	return pki.SelfSigned(pki.Request{
		CommonName: "narthex webhook", Hosts: []string{s.Host},
		NotBefore: now.Add(-clockSkew), NotAfter: now.Add(s.Lifetime),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	})
}
