package certs

import (
	"bytes"
	"crypto/x509"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/pki"
)

var settings = Settings{Host: "narthex.kube-system.svc", Lifetime: 30 * time.Hour, Overlap: time.Hour}

// advance takes a step by way of a Secret, as the Rotator does.
func advance(t *testing.T, k Keyring, trusted []byte, now time.Time) Keyring {
	t.Helper()
	next, _, err := k.Advance(settings, trusted, now)
	if err != nil {
		t.Fatal(err)
	}
	secret := &corev1.Secret{}
	next.store(secret)
	return FromSecret(secret)
}

func verifies(served pki.Pair, bundle []byte, now time.Time) error {
	certificate, err := load(served, settings.Host, now)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	_, err = certificate.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: settings.Host, CurrentTime: now})
	return err
}

func TestEveryReplicaIsTrustedByEveryServerThroughRotations(t *testing.T) {
	const tick = 20 * time.Minute
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	k := advance(t, Keyring{}, nil, now)
	// Replicas and API servers may each lag by anything short of the overlap.
	recent, served := []Keyring{k, k, k}, map[string]bool{}
	for range 70 * time.Hour / tick {
		now = now.Add(tick)
		k = advance(t, k, k.Bundle(), now)
		recent = append(recent[1:], k)
		served[string(k.Current.Cert)] = true
		for _, replica := range recent {
			for _, server := range recent {
				if err := verifies(replica.Current, server.Bundle(), now); err != nil {
					t.Fatalf("at %s: %v", now, err)
				}
			}
		}
	}
	if len(served) != 4 || k.Previous != nil {
		t.Errorf("%d certificates were served, and an old one is still trusted: %t", len(served), k.Previous != nil)
	}
}

func TestACertificateIsNotServedUntilItIsRegistered(t *testing.T) {
	now := time.Now()
	first := advance(t, Keyring{}, nil, now)
	k := first
	k.Requested = true
	for hours := range time.Duration(5) {
		k = advance(t, k, first.Bundle(), now.Add(hours*time.Hour))
	}
	if k.Next.Cert == nil || !bytes.Equal(k.Current.Cert, first.Current.Cert) {
		t.Error("want the first certificate served and another waiting")
	}
}

func TestAnUnusableCertificateIsReplacedAtOnce(t *testing.T) {
	now := time.Now()
	elsewhere, _, _ := Keyring{}.Advance(Settings{Host: "127.0.0.1", Lifetime: time.Hour}, nil, now)
	for name, k := range map[string]Keyring{
		"damaged":          {Current: pki.Pair{Cert: []byte("x"), Key: []byte("y")}},
		"expired":          advance(t, Keyring{}, nil, now.Add(-2*settings.Lifetime)),
		"for another host": elsewhere,
	} {
		k = advance(t, k, nil, now)
		if err := verifies(k.Current, k.Bundle(), now); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
