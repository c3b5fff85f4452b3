package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// absent is the version of an object that the tenant does not have. Its copy is empty, and keeps anything else from taking its name.
const absent = "none"

// copyVersions are those of a ConfigMap or Secret on the two sides, when they were last the same.
type copyVersions struct{ source, host string }

// reserveCopies checks that each name in a pod will lead to the tenant's own object on the host, and charges
// for the copies that this takes. It writes nothing, and returns the keys to give to copyAll.
func (s *Session) reserveCopies(ctx context.Context, namespace string, references []translate.Reference) (outdated []key, err error) {
	for _, ref := range references {
		k := key{ref.Kind, namespace, ref.Name}
		if !s.isAvailable(k, ref.Optional) {
			return nil, translate.Refusal(fmt.Sprintf("waiting for %s %s", ref.Kind, ref.Name))
		}
		if ref.Kind != translate.Claim && !s.isCurrent(k) {
			outdated = append(outdated, k)
		}
	}
	for _, k := range outdated {
		unlock := s.dataLocks.lock(k)
		_, _, err := s.planCopy(ctx, k)
		unlock()
		if err != nil {
			return nil, err
		}
	}
	return outdated, nil
}

func (s *Session) isAvailable(k key, optional bool) bool {
	if k.kind == translate.Claim {
		host := s.hostObject(k)
		return host != nil && isCopyOf(k.kind, host, s.source(k))
	}
	if s.sourceVersion(k) != absent {
		return true
	}
	// While another pod requires a deleted object, its copy has the old values.
	return optional && s.useOf(k) != required
}

func (s *Session) copyAll(ctx context.Context, keys []key) error {
	for _, k := range keys {
		if err := s.copyDown(ctx, k); err != nil {
			return err
		}
	}
	return nil
}

// use says how much pods need a copy.
type use int

const (
	unused use = iota
	// reserved is for a pod that may still be refused.
	reserved
	usedOptionally
	required
)

// useOf returns the greatest need that any pod has. One that was refused has none.
func (s *Session) useOf(k key) (greatest use) {
	for _, pod := range indexed[*podSummary](s.watched[podKind], byReference, k.String()) {
		podKey := key{podKind, pod.Namespace, pod.Name}
		notes, host := s.pods.get(podKey), s.hostObject(podKey)
		switch {
		case notes.sent == pod.UID || host != nil && isCopyOf(podKind, host, pod):
			if slices.Contains(pod.references, translate.Reference{Kind: k.kind, Name: k.name}) {
				return required
			}
			greatest = usedOptionally
		case notes.admitting == pod.UID:
			greatest = max(greatest, reserved)
		}
	}
	return greatest
}

func (s *Session) sourceVersion(k key) string {
	if translate.IsLinks(k.kind, k.name) {
		return fmt.Sprint(s.serviceChanges.Load())
	}
	if source := s.source(k); source != nil {
		return source.GetResourceVersion()
	}
	return absent
}

func (s *Session) isCurrent(k key) bool {
	return s.copied.get(k) == copyVersions{source: s.sourceVersion(k), host: s.copyVersion(k)}
}

// syncData keeps a copy current for as long as a pod on the host refers to it.
func (s *Session) syncData(ctx context.Context, k key) error {
	if k.kind == translate.Secret && strings.HasPrefix(k.name, translate.TokensPrefix) {
		return s.removeStrayTokens(ctx, k)
	}
	switch use := s.useOf(k); {
	case use == unused:
		return s.removeCopy(ctx, k)
	case use == reserved:
		return errBehind
	case use == required && s.sourceVersion(k) == absent:
		return nil // as on any cluster, running pods keep what they have
	}
	if err := s.prepare(ctx, k.namespace); err != nil {
		return err
	}
	lost, err := s.copyVersion(k) == "", s.copyDown(ctx, k)
	if lost && !errors.Is(err, notAvailable(k)) {
		return missingIf(err, k.kind, s.onHost(k))
	}
	return err
}

func (s *Session) removeCopy(ctx context.Context, k key) error {
	defer s.dataLocks.lock(k)()
	if s.useOf(k) != unused {
		return errBehind
	}
	// A copy that the cache has not seen yet brings the key back when it does.
	s.copied.delete(k)
	if s.copyVersion(k) != "" {
		host := emptyOf(k.kind)
		err := s.host.Live.Get(ctx, s.onHost(k), host)
		if err == nil && s.owns(k.kind, host) {
			err = s.deleteOnHost(ctx, host)
		}
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	s.quota.release(k)
	return nil
}

// planCopy reads both sides and charges for the copy. host is nil if there is none.
func (s *Session) planCopy(ctx context.Context, k key) (wanted, host client.Object, err error) {
	source, err := s.readData(ctx, k)
	if err != nil {
		return nil, nil, err
	}
	host = emptyOf(k.kind)
	switch err := s.host.Live.Get(ctx, s.onHost(k), host); {
	case apierrors.IsNotFound(err):
		host = nil
	case err != nil:
		return nil, nil, err
	case !s.owns(k.kind, host):
		return nil, nil, notAvailable(k)
	default:
		s.quota.force(k, dataCharge(k, host))
	}
	wanted = s.copyOf(k, source)
	return wanted, host, s.quota.charge(k, dataCharge(k, wanted), wanted)
}

func (s *Session) copyDown(ctx context.Context, k key) error {
	defer s.dataLocks.lock(k)()
	if s.isCurrent(k) {
		return nil
	}
	version := s.sourceVersion(k)
	wanted, host, err := s.planCopy(ctx, k)
	switch {
	case err != nil:
	case host == nil:
		err = s.host.Live.Create(ctx, wanted)
	case sameContent(wanted, host):
		wanted = host
	default:
		err = s.replace(ctx, wanted, host)
	}
	if err != nil {
		return err
	}
	s.copied.swap(k, copyVersions{source: version, host: wanted.GetResourceVersion()})
	return nil
}

// readData returns an empty object for one that the tenant does not have.
func (s *Session) readData(ctx context.Context, k key) (client.Object, error) {
	source := emptyOf(k.kind)
	source.SetNamespace(k.namespace)
	if translate.IsLinks(k.kind, k.name) {
		var services []*corev1.Service
		if k.name == translate.ServiceLinks {
			services = indexed[*corev1.Service](s.watched[serviceKind], cache.NamespaceIndex, k.namespace)
		}
		variables, err := s.tenant.Links(s.apiService(), services)
		source.(*corev1.ConfigMap).Data = variables
		return source, err
	}
	if s.source(k) == nil {
		return source, s.confirmGone(ctx, k, emptyOf(k.kind), "")
	}
	return source, s.live.Get(ctx, k.inTenant(), source)
}

func emptyOf(kind translate.Kind) client.Object {
	if kind == translate.Secret {
		return &corev1.Secret{}
	}
	return &corev1.ConfigMap{}
}

// dataCharge counts the Service variables only by their size, since the tenant did not make them.
func dataCharge(k key, object client.Object) corev1.ResourceList {
	if secret, isSecret := object.(*corev1.Secret); isSecret {
		return corev1.ResourceList{corev1.ResourceSecrets: count(1), byteBudget: count(int64((&corev1.Secret{Data: secret.Data}).Size()))}
	}
	configMap := object.(*corev1.ConfigMap)
	charge := corev1.ResourceList{byteBudget: count(int64((&corev1.ConfigMap{Data: configMap.Data, BinaryData: configMap.BinaryData}).Size()))}
	if !translate.IsLinks(k.kind, k.name) {
		charge[corev1.ResourceConfigMaps] = count(1)
	}
	return charge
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

// replace checks the store first, so that running pods keep their values through a restore until the operator has decided.
func (s *Session) replace(ctx context.Context, wanted, host client.Object) error {
	if _, err := s.verifyCheckpoint(ctx); err != nil {
		return err
	}
	wanted.SetResourceVersion(host.GetResourceVersion())
	if err := s.host.Live.Update(ctx, wanted); !apierrors.IsInvalid(err) {
		return err
	}
	// A Secret's type cannot change.
	wanted.SetResourceVersion("")
	if err := deleteExactly(ctx, s.host.Live, host); err != nil {
		return err
	}
	return s.host.Live.Create(ctx, wanted)
}
