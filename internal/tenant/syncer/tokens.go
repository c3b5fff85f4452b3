package syncer

import (
	"cmp"
	"context"
	"errors"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/poddefault"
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

// keepTokens makes or renews the Secret with a pod's tokens from its own API server. It renews
// after 70 to 80% of their life, which leaves the kubelet time to refresh the files.
func (s *Session) keepTokens(ctx context.Context, k key, source *corev1.Pod, tokens []translate.Token, likelyNew bool) error {
	if len(tokens) == 0 {
		return nil
	}
	notes, secret := s.pods.get(k), &corev1.Secret{ObjectMeta: s.tenant.Stamped(source)}
	secret.Name, secret.Annotations[podAnnotation] = translate.TokensSecret(source.UID), source.Name
	renewAt, exists := notes.renewAt, notes.tokensOf == source.UID
	if !exists && !likelyNew {
		stored := &corev1.Secret{}
		if err := s.host.Live.Get(ctx, client.ObjectKeyFromObject(secret), stored); client.IgnoreNotFound(err) != nil {
			return err
		}
		exists = stored.UID != ""
		renewAt, _ = time.Parse(time.RFC3339, stored.Annotations[renewAtAnnotation]) // one that cannot be read is due
	}
	if !exists || time.Now().After(renewAt) {
		var err error
		if renewAt, err = s.issue(ctx, source, tokens, secret); err != nil {
			return err
		}
		if err := s.store(ctx, secret, exists); err != nil {
			return err
		}
	}
	s.pods.update(k, func(notes *podNotes) {
		notes.sent = source.UID
		notes.tokensOf = source.UID
		notes.renewAt = renewAt
	})
	s.hurry(k, time.Until(renewAt)+time.Second)
	return nil
}

func (s *Session) issue(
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

// store tries the likelier write first. No tenant can have an object of this name.
func (s *Session) store(ctx context.Context, secret *corev1.Secret, exists bool) error {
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

// sweepTokens enqueues a Secret whose pod seems to be gone. Any other it ties to its pod, which may go before it has a copy.
func (s *Session) sweepTokens(secret *metav1.PartialObjectMetadata) {
	k := key{podKind, secret.Annotations[translate.NamespaceAnnotation], secret.Annotations[podAnnotation]}
	if source := cached[corev1.Pod](s.watched[podKind], k.namespace, k.name); source == nil || source.UID != translate.SourceUID(secret) {
		s.enqueue(key{translate.Secret, k.namespace, secret.Name})
		return
	}
	if s.pods.get(k).sent == "" {
		s.pods.update(k, func(notes *podNotes) { notes.sent = cmp.Or(notes.sent, translate.SourceUID(secret)) })
		s.enqueue(k)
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
	switch gone, err := s.confirmGone(ctx, pod, &corev1.Pod{}, translate.SourceUID(secret)); {
	case gone:
		return s.deleteOnHost(ctx, secret)
	case errors.Is(err, errBehind):
		return nil
	default:
		return err
	}
}
