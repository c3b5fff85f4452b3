package syncer

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// Indexes of the tenant's pods.
const (
	byReference = "reference"
	byNode      = "node"
)

// dataResources are the kinds of which only names are cached. Their data is read when a pod needs it.
var dataResources = map[translate.Kind]string{translate.ConfigMap: "configmaps", translate.Secret: "secrets"}

func (s *Session) watchTenant(clients Clients) error {
	core, all := clients.Typed.CoreV1(), selection{}
	s.watched = map[translate.Kind]cache.SharedIndexInformer{
		namespaceKind:   newInformer(core.Namespaces(), &corev1.Namespace{}, all, s.trimmer(namespaceKind)),
		podKind:         newInformer(core.Pods(""), &corev1.Pod{}, all, s.trimmer(podKind)),
		serviceKind:     newInformer(core.Services(""), &corev1.Service{}, all, s.trimmer(serviceKind)),
		nodeKind:        newInformer(core.Nodes(), &corev1.Node{}, all, s.trimmer(nodeKind)),
		translate.Claim: newInformer(core.PersistentVolumeClaims(""), &corev1.PersistentVolumeClaim{}, all, s.trimmer(translate.Claim)),
		sliceKind:       newInformer(clients.Typed.DiscoveryV1().EndpointSlices(""), &discoveryv1.EndpointSlice{}, all, s.trimmer(sliceKind)),
		classKind:       newInformer(clients.Typed.StorageV1().StorageClasses(), &storagev1.StorageClass{}, all, s.trimmer(classKind)),
	}
	for kind, resource := range dataResources {
		names := clients.Metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource))
		s.watched[kind] = newInformer(names, &metav1.PartialObjectMetadata{}, all, s.trimmer(kind))
	}
	errs := []error{s.watched[podKind].AddIndexers(cache.Indexers{
		byNode: func(pod any) ([]string, error) { return []string{pod.(*podSummary).node}, nil },
		byReference: func(object any) (keys []string, _ error) {
			pod := object.(*podSummary)
			for _, ref := range pod.references {
				keys = append(keys, key{ref.Kind, pod.Namespace, ref.Name}.String())
			}
			return keys, nil
		},
	}), s.watchDeletions(namespaceKind), s.watchDeletions(translate.Claim)}
	for kind, informer := range s.watched {
		errs = append(errs, onChange(informer, func(object client.Object, gone bool) { s.tenantChanged(kind, object, gone) }))
	}
	return errors.Join(errs...)
}

// trimmer counts each object as it arrives, so that a list that is too large ends before all of it is in memory.
func (s *Session) trimmer(kind translate.Kind) func(client.Object) client.Object {
	return func(object client.Object) client.Object {
		k := key{kind, object.GetNamespace(), object.GetName()}
		switch o := object.(type) {
		case *corev1.Pod:
			s.podCache.put(k, o)
			object = s.summarize(o)
		case *metav1.PartialObjectMetadata:
			o.Labels, o.Annotations = nil, nil // "kubectl apply" keeps a whole Secret in one
		case *discoveryv1.EndpointSlice:
			if followsSelector(o) {
				o.Endpoints = nil
			}
		}
		s.countCached(k, object)
		return object
	}
}

func (s *Session) tenantChanged(kind translate.Kind, object client.Object, gone bool) {
	k := key{kind, object.GetNamespace(), object.GetName()}
	if gone {
		s.cacheSize.remove(k)
		s.podCache.remove(k)
	} else {
		s.countCached(k, object)
	}
	if gone || object.GetDeletionTimestamp() != nil {
		s.hurry(k, 0)
	} else {
		s.enqueue(k)
	}
	switch o := object.(type) {
	case *podSummary:
		if !gone {
			return
		}
		s.enqueueReferences(o.Namespace, o.references)
		if o.node != "" {
			s.enqueue(key{kind: nodeKind, name: o.node})
		}
	case *corev1.Service:
		s.serviceChanges.Add(1)
		s.enqueue(key{translate.ConfigMap, o.Namespace, translate.ServiceLinks})
		for _, slice := range indexed[*discoveryv1.EndpointSlice](s.watched[sliceKind], cache.NamespaceIndex, o.Namespace) {
			if slice.Labels[discoveryv1.LabelServiceName] == o.Name {
				s.enqueue(key{sliceKind, slice.Namespace, slice.Name})
			}
		}
	}
}

func (s *Session) enqueueReferences(namespace string, references []translate.Reference) {
	for _, ref := range references {
		s.enqueue(key{ref.Kind, namespace, ref.Name})
	}
}

func (s *Session) hostChanged(kind translate.Kind, object client.Object, gone bool) {
	if !s.owns(kind, object) {
		return
	}
	k := keyOf(kind, object)
	switch o := object.(type) {
	case *corev1.Pod:
		if gone {
			// A Job needs the last exit codes, which only this event has.
			s.pods.update(k, func(notes *podNotes) { notes.final = o })
			s.hurry(k, 0)
			if source, exists := s.source(k).(*podSummary); exists {
				s.enqueueReferences(k.namespace, source.references)
			}
			return
		}
	case *corev1.Namespace:
		s.checkGuards(k.name)
	case *corev1.PersistentVolumeClaim:
		s.enqueue(key{kind: namespaceKind, name: k.namespace}) // its deletion may wait for this claim
	}
	s.enqueue(k)
}

func (s *Session) hostNodeChanged(name string) {
	if cached[corev1.Node](s.watched[nodeKind], "", name) != nil {
		s.enqueue(key{kind: nodeKind, name: name})
	}
}

// scan finds what changed on the host while no session watched it. It only enqueues.
func (s *Session) scan(context.Context) {
	for kind := range s.host.stamped {
		for _, object := range s.hostObjects(kind) {
			s.hostChanged(kind, object, false)
		}
	}
	for _, pod := range listed[*podSummary](s.watched[podKind]) {
		s.enqueueReferences(pod.Namespace, pod.references)
	}
	for _, name := range s.tenant.Spec.Allow.StorageClasses {
		s.enqueue(key{kind: classKind, name: name})
	}
}
