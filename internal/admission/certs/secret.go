package certs

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/pki"
)

const (
	// SecretName is the Secret that holds the keyring.
	SecretName = "narthex-webhook-tls"
	// RotateAnnotation on that Secret, with any value, starts a rotation.
	RotateAnnotation = "narthex.dev/rotate"

	previousCertKey = "previous.crt"
	nextCertKey     = "next.crt"
	nextKeyKey      = "next.key"
	sinceKey        = "since"
)

// FromSecret reads a keyring. Advance replaces whatever is missing or damaged.
func FromSecret(secret *corev1.Secret) Keyring {
	since, _ := time.Parse(time.RFC3339Nano, string(secret.Data[sinceKey]))
	return Keyring{
		Previous:  secret.Data[previousCertKey],
		Current:   pki.Pair{Cert: secret.Data[corev1.TLSCertKey], Key: secret.Data[corev1.TLSPrivateKeyKey]},
		Next:      pki.Pair{Cert: secret.Data[nextCertKey], Key: secret.Data[nextKeyKey]},
		Since:     since,
		Requested: metav1.HasAnnotation(secret.ObjectMeta, RotateAnnotation),
	}
}

// store leaves any other keys, which a newer build may have written.
func (k Keyring) store(secret *corev1.Secret) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	for _, key := range []string{previousCertKey, nextCertKey, nextKeyKey, sinceKey} {
		delete(secret.Data, key)
	}
	secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey] = k.Current.Cert, k.Current.Key
	if k.Previous != nil {
		secret.Data[previousCertKey] = k.Previous
	}
	if k.Next.Cert != nil {
		secret.Data[nextCertKey], secret.Data[nextKeyKey] = k.Next.Cert, k.Next.Key
	}
	if !k.Since.IsZero() {
		secret.Data[sinceKey] = []byte(k.Since.UTC().Format(time.RFC3339Nano))
	}
	if !k.Requested {
		delete(secret.Annotations, RotateAnnotation)
	}
}
