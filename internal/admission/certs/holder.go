package certs

import (
	"crypto/tls"
	"errors"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
)

// Holder has the last usable keyring that this replica saw.
type Holder struct {
	held atomic.Pointer[held]
}

type held struct {
	keyring     Keyring
	certificate tls.Certificate
}

// Observe takes the keyring from secret, unless it is unusable.
func (h *Holder) Observe(secret *corev1.Secret) {
	keyring := FromSecret(secret)
	if certificate, err := tls.X509KeyPair(keyring.Current.Cert, keyring.Current.Key); err == nil {
		h.held.Store(&held{keyring: keyring, certificate: certificate})
	}
}

// Keyring returns the keyring, and whether there is one yet.
func (h *Holder) Keyring() (Keyring, bool) {
	if current := h.held.Load(); current != nil {
		return current.keyring, true
	}
	return Keyring{}, false
}

// Certificate suits tls.Config.GetCertificate.
func (h *Holder) Certificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	if current := h.held.Load(); current != nil {
		return &current.certificate, nil
	}
	return nil, errors.New("no serving certificate yet")
}
