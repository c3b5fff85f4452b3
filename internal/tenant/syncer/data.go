package syncer

import (
	"context"
	"fmt"
	"hash/maphash"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// What is noted for a copy in place of its source's version.
const (
	// placeholder stands for an object that the tenant does not have.
	placeholder = "none"
	// unchecked is on the host, and has not been compared yet.
	unchecked = "unchecked"
)

func notAvailable(k key) error {
	return translate.Refusal(fmt.Sprintf("the name of %s %s is not available", k.kind, k.name))
}

// provide makes sure that each name in a pod leads to the tenant's own object on the
// host. An optional one that is missing gets an empty copy, so that nothing else can take its name.
func (s *Session) provide(ctx context.Context, namespace string, references []translate.Reference) error {
	for _, ref := range references {
		k := key{ref.Kind, namespace, ref.Name}
		if ref.Kind == translate.Claim {
			host := cached[corev1.PersistentVolumeClaim](s.host.stamped[translate.Claim], s.tenant.HostNamespace(namespace), ref.Name)
			if source := cached[corev1.PersistentVolumeClaim](s.watched[ref.Kind], namespace, ref.Name); source == nil || host == nil ||
				translate.SourceUID(host) != source.UID {
				return translate.Refusal(fmt.Sprintf("waiting for %s %s", ref.Kind, ref.Name))
			}
			continue
		}
		source := cached[metav1.PartialObjectMetadata](s.watched[ref.Kind], namespace, ref.Name)
		if source == nil && !ref.Optional {
			return translate.Refusal(fmt.Sprintf("waiting for %s %s", ref.Kind, ref.Name))
		}
		if err := s.copyDown(ctx, k, source); err != nil {
			return err
		}
	}
	return nil
}

func emptyOf(kind translate.Kind) client.Object {
	if kind == translate.Secret {
		return &corev1.Secret{}
	}
	return &corev1.ConfigMap{}
}

func (s *Session) onHost(k key) client.ObjectKey {
	return client.ObjectKey{Namespace: s.tenant.HostNamespace(k.namespace), Name: translate.HostName(k.kind, k.name)}
}

func (s *Session) referenced(k key) bool {
	return len(indexed[*corev1.Pod](s.watched[podKind], byReference, k.String())) > 0
}

// syncData keeps a copy current for as long as a pod refers to it.
func (s *Session) syncData(ctx context.Context, k key) error {
	if k.kind == translate.Secret && strings.HasPrefix(k.name, translate.TokensPrefix) {
		return s.removeStrayTokens(ctx, k)
	}
	source := cached[metav1.PartialObjectMetadata](s.watched[k.kind], k.namespace, k.name)
	if s.copied.get(k) == "" {
		return nil // the first pod that needs it makes the copy
	}
	if s.referenced(k) {
		if source == nil {
			return nil // as on any cluster, running pods keep what they have
		}
		return s.copyDown(ctx, k, source)
	}
	defer s.lock(k)()
	host := emptyOf(k.kind)
	err := s.host.Live.Get(ctx, s.onHost(k), host)
	if err == nil && s.owns(k.kind, host) {
		if s.referenced(k) {
			return errBehind
		}
		err = s.deleteOnHost(ctx, host)
	}
	if client.IgnoreNotFound(err) == nil {
		s.copied.delete(k)
	}
	return client.IgnoreNotFound(err)
}

// lock orders the pods that need an object with that object's own turn.
func (s *Session) lock(k key) (unlock func()) {
	m := &s.dataLocks[maphash.Comparable(lockSeed, k)%uint64(len(s.dataLocks))]
	m.Lock()
	return m.Unlock
}

var lockSeed = maphash.MakeSeed()

func (s *Session) copyDown(ctx context.Context, k key, known *metav1.PartialObjectMetadata) error {
	defer s.lock(k)()
	version, source := placeholder, emptyOf(k.kind)
	if known != nil {
		version = known.ResourceVersion
	}
	if s.copied.get(k) == version {
		return nil
	}
	if known == nil {
		source.SetNamespace(k.namespace)
	} else if err := s.live.Get(ctx, k.inTenant(), source); err != nil {
		return err
	}
	wanted, host := s.copyOf(k, source), emptyOf(k.kind)
	switch err := s.host.Live.Get(ctx, s.onHost(k), host); {
	case apierrors.IsNotFound(err):
		if err := s.host.Live.Create(ctx, wanted); err != nil {
			return err
		}
	case err != nil:
		return err
	case !s.owns(k.kind, host):
		return notAvailable(k)
	case known != nil && !sameContent(wanted, host):
		if err := s.replace(ctx, wanted, host); err != nil {
			return err
		}
	}
	s.copied.swap(k, version)
	return nil
}

func sameContent(a, b client.Object) bool {
	if x, isSecret := a.(*corev1.Secret); isSecret {
		y := b.(*corev1.Secret)
		return x.Type == y.Type && equality.Semantic.DeepEqual(x.Data, y.Data)
	}
	x, y := a.(*corev1.ConfigMap), b.(*corev1.ConfigMap)
	return equality.Semantic.DeepEqual(x.Data, y.Data) && equality.Semantic.DeepEqual(x.BinaryData, y.BinaryData)
}

// copyOf is never immutable, and has no type that a host controller acts on.
func (s *Session) copyOf(k key, source client.Object) client.Object {
	meta := s.tenant.Stamped(source)
	meta.Name = translate.HostName(k.kind, k.name)
	if secret, isSecret := source.(*corev1.Secret); isSecret {
		kind := corev1.SecretTypeOpaque
		if secret.Type == corev1.SecretTypeDockerConfigJson || secret.Type == corev1.SecretTypeDockercfg {
			kind = secret.Type
		}
		return &corev1.Secret{ObjectMeta: meta, Type: kind, Data: secret.Data}
	}
	configMap := source.(*corev1.ConfigMap)
	return &corev1.ConfigMap{ObjectMeta: meta, Data: configMap.Data, BinaryData: configMap.BinaryData}
}

func (s *Session) replace(ctx context.Context, wanted, host client.Object) error {
	wanted.SetResourceVersion(host.GetResourceVersion())
	if err := s.host.Live.Update(ctx, wanted); !apierrors.IsInvalid(err) {
		return err
	}
	// A Secret's type cannot change.
	wanted.SetResourceVersion("")
	if err := s.deleteOnHost(ctx, host); err != nil {
		return err
	}
	return s.host.Live.Create(ctx, wanted)
}
