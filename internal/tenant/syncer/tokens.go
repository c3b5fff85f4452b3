package syncer

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// renewAtAnnotation lets a new session take up the schedule.
	renewAtAnnotation = "tenant.narthex.dev/renew-at"
	podAnnotation     = "tenant.narthex.dev/pod"

	longestUse = 24 * time.Hour
	// shortestUse keeps an issuer of expired tokens from making Narthex spin.
	shortestUse = time.Minute
)

// keepTokens renews the tokens of a pod that is on the host when they are due, or if their Secret has lost them.
func (s *Session) keepTokens(ctx context.Context, k key, source *corev1.Pod, tokens []translate.Token) error {
	if len(tokens) == 0 {
		return nil
	}
	notes, secretKey := s.pods.get(k), key{translate.Secret, k.namespace, translate.TokensSecret(source.UID)}
	renewAt, version := notes.renewAt, notes.tokensVersion
	if notes.tokensOf != source.UID || s.copyVersion(secretKey) != version {
		stored := &corev1.Secret{}
		if err := s.host.Live.Get(ctx, s.onHost(secretKey), stored); client.IgnoreNotFound(err) != nil {
			return err
		}
		renewAt, version = renewalOf(stored, tokens), stored.ResourceVersion
	}
	if time.Now().Before(renewAt) {
		s.scheduleRenewal(k, source, renewAt, version)
		return nil
	}
	err := s.issueTokens(ctx, k, source, tokens, version != "")
	if version == "" {
		return missingIf(err, translate.Secret, s.onHost(secretKey))
	}
	return err
}

// renewalOf is in the past for a Secret that lacks a token or its schedule.
func renewalOf(secret *corev1.Secret, tokens []translate.Token) time.Time {
	renewAt, err := time.Parse(time.RFC3339, secret.Annotations[renewAtAnnotation])
	if err != nil || slices.ContainsFunc(tokens, func(token translate.Token) bool { return len(secret.Data[token.Key]) == 0 }) {
		return time.Time{}
	}
	return renewAt
}

// issueTokens writes the Secret with a pod's tokens from its own API server.
func (s *Session) issueTokens(ctx context.Context, k key, source *corev1.Pod, tokens []translate.Token, exists bool) error {
	if len(tokens) == 0 {
		return nil
	}
	secret := &corev1.Secret{ObjectMeta: s.tenant.Stamped(source)}
	secret.Name, secret.Annotations[podAnnotation] = translate.TokensSecret(source.UID), source.Name
	renewAt, err := s.requestTokens(ctx, source, tokens, secret)
	if err != nil {
		return err
	}
	if err := s.storeTokens(ctx, secret, exists); err != nil {
		return err
	}
	s.scheduleRenewal(k, source, renewAt, secret.ResourceVersion)
	return nil
}

func (s *Session) scheduleRenewal(k key, source *corev1.Pod, renewAt time.Time, secretVersion string) {
	s.pods.update(k, func(notes *podNotes) {
		notes.sent, notes.tokensOf = source.UID, source.UID
		notes.renewAt, notes.tokensVersion = renewAt, secretVersion
	})
	s.hurry(k, time.Until(renewAt)+time.Second)
}

// requestTokens plans their renewal for 70 to 80% of their life, which leaves the kubelet time to refresh the files.
func (s *Session) requestTokens(
	ctx context.Context, source *corev1.Pod, tokens []translate.Token, into *corev1.Secret,
) (renewAt time.Time, err error) {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: source.Namespace, Name: poddefault.ServiceAccount(source)}}
	use := longestUse
	into.Data = map[string][]byte{}
	for _, token := range tokens {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: token.ExpirationSeconds,
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: source.Name, UID: source.UID},
		}}
		if token.Audience != "" {
			request.Spec.Audiences = []string{token.Audience}
		}
		if err := s.live.SubResource("token").Create(ctx, account, request); err != nil {
			return renewAt, err
		}
		into.Data[token.Key] = []byte(request.Status.Token)
		use = min(use, wait.Jitter(time.Until(request.Status.ExpirationTimestamp.Time)/10*7, 1.0/7))
	}
	renewAt = time.Now().Add(max(use, shortestUse))
	into.Annotations[renewAtAnnotation] = renewAt.UTC().Format(time.RFC3339)
	return renewAt, nil
}

// storeTokens tries the likelier write first. No tenant can have an object of this name.
func (s *Session) storeTokens(ctx context.Context, secret *corev1.Secret, exists bool) error {
	if exists {
		if err := s.host.Live.Update(ctx, secret); !apierrors.IsNotFound(err) {
			return err
		}
	}
	if err := s.host.Live.Create(ctx, secret); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return s.host.Live.Update(ctx, secret)
}

func (s *Session) deleteTokens(ctx context.Context, namespace string, pod types.UID) error {
	if pod == "" {
		return nil
	}
	err := s.host.Live.Delete(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.tenant.HostNamespace(namespace), Name: translate.TokensSecret(pod)},
	})
	if apierrors.IsForbidden(err) && cached[corev1.Namespace](s.host.stamped[namespaceKind], "", s.tenant.HostNamespace(namespace)) == nil {
		return nil // it went with its namespace, as did the right to delete it
	}
	return client.IgnoreNotFound(err)
}

// tokensChanged enqueues a Secret whose pod seems to be gone. Any other it ties to its pod, which may go before it has a copy.
func (s *Session) tokensChanged(secret client.Object, gone bool) {
	annotations, pod := secret.GetAnnotations(), translate.SourceUID(secret)
	k := key{podKind, annotations[translate.NamespaceAnnotation], annotations[podAnnotation]}
	source, notes := s.source(k), s.pods.get(k)
	switch {
	case source == nil || source.GetUID() != pod:
		if !gone {
			s.enqueue(key{translate.Secret, k.namespace, secret.GetName()})
		}
	case !gone && notes.sent == "":
		s.pods.update(k, func(notes *podNotes) { notes.sent = cmp.Or(notes.sent, pod) })
		s.enqueue(k)
	case notes.tokensOf == pod && (gone || secret.GetResourceVersion() != notes.tokensVersion):
		s.hurry(k, 0)
	}
}

// removeStrayTokens is for a Secret whose pod never appeared, or went while no syncer ran.
func (s *Session) removeStrayTokens(ctx context.Context, k key) error {
	secret := &corev1.Secret{}
	if err := s.host.Live.Get(ctx, client.ObjectKey{Namespace: s.tenant.HostNamespace(k.namespace), Name: k.name}, secret); err != nil ||
		!s.owns(translate.Secret, secret) {
		return client.IgnoreNotFound(err)
	}
	pod := key{podKind, k.namespace, secret.Annotations[podAnnotation]}
	switch err := s.confirmGone(ctx, pod, &corev1.Pod{}, translate.SourceUID(secret)); {
	case err == nil:
		return s.deleteOnHost(ctx, secret)
	case errors.Is(err, errBehind):
		return nil
	default:
		return err
	}
}
