package syncer

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// copyWatch has the metadata of the copies in one host namespace. Narthex may read
// ConfigMaps and Secrets only in tenants' namespaces, so no one watch can serve them all.
type copyWatch struct {
	namespace types.UID
	informers map[translate.Kind]cache.SharedIndexInformer
	stops     []context.CancelFunc
}

func (s *Session) watchCopies(namespace string, host *corev1.Namespace) error {
	if old := s.copyWatches.get(namespace); old != nil && old.namespace == host.UID {
		return nil
	}
	s.stopWatchingCopies(namespace)
	watch := &copyWatch{namespace: host.UID, informers: map[translate.Kind]cache.SharedIndexInformer{}}
	for kind, resource := range dataResources {
		copies := s.host.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(host.Name)
		informer := newInformer(copies, &metav1.PartialObjectMetadata{}, selection{labels: translate.IDLabel + "=" + s.tenant.ID}, trimOnHost)
		if err := onChange(informer, func(object client.Object, gone bool) { s.copyChanged(kind, object, gone) }); err != nil {
			return err
		}
		watch.informers[kind] = informer
	}
	for _, informer := range watch.informers {
		watch.stops = append(watch.stops, s.spawn(informer.RunWithContext))
	}
	s.copyWatches.swap(namespace, watch)
	return nil
}

// stopWatchingCopies is for a host namespace that is gone, with all that it held.
func (s *Session) stopWatchingCopies(namespace string) {
	watch := s.copyWatches.get(namespace)
	if watch == nil {
		return
	}
	s.copyWatches.delete(namespace)
	for _, stop := range watch.stops {
		stop()
	}
	for kind, informer := range watch.informers {
		for _, object := range listed[client.Object](informer) {
			s.copyChanged(kind, object, true)
		}
	}
}

func (s *Session) copyChanged(kind translate.Kind, object client.Object, gone bool) {
	if !s.owns(kind, object) {
		return
	}
	if kind == translate.Secret && strings.HasPrefix(object.GetName(), translate.TokensPrefix) {
		s.tokensChanged(object, gone)
		return
	}
	k := keyOf(kind, object)
	if !gone && s.copied.get(k) == (copyVersions{}) {
		s.quota.restore(k, object) // an earlier session made it
	}
	s.hurry(k, 0)
}

// copyVersion returns the resource version of a copy on the host, or nothing if the cache has none.
func (s *Session) copyVersion(k key) string {
	watch, at := s.copyWatches.get(k.namespace), s.onHost(k)
	if watch == nil {
		return ""
	}
	if object := cachedObject(watch.informers[k.kind], at.Namespace, at.Name); object != nil {
		return object.GetResourceVersion()
	}
	return ""
}
