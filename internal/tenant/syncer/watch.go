package syncer

import (
	"context"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// Indexes of the tenant's pods.
const (
	byReference = "reference"
	byNode      = "node"
)

func (k key) String() string { return string(k.kind) + "/" + k.namespace + "/" + k.name }

// watchTenant keeps only the names of ConfigMaps and Secrets. Their data is read when a pod needs it.
func (s *Session) watchTenant(clients Clients) error {
	typed := informers.NewSharedInformerFactory(clients.Typed, 0)
	names := func(resource string) cache.SharedIndexInformer {
		inCore := corev1.SchemeGroupVersion.WithResource(resource)
		return metadatainformer.NewFilteredMetadataInformer(clients.Metadata, inCore, "", 0, cache.Indexers{}, nil).Informer()
	}
	core := typed.Core().V1()
	s.watched = map[translate.Kind]cache.SharedIndexInformer{
		namespaceKind:       core.Namespaces().Informer(),
		podKind:             core.Pods().Informer(),
		serviceKind:         core.Services().Informer(),
		nodeKind:            core.Nodes().Informer(),
		translate.Claim:     core.PersistentVolumeClaims().Informer(),
		sliceKind:           typed.Discovery().V1().EndpointSlices().Informer(),
		classKind:           typed.Storage().V1().StorageClasses().Informer(),
		translate.ConfigMap: names("configmaps"),
		translate.Secret:    names("secrets"),
	}
	errs := []error{s.watched[podKind].AddIndexers(cache.Indexers{
		byNode: func(pod any) ([]string, error) { return []string{pod.(*corev1.Pod).Spec.NodeName}, nil },
		byReference: func(pod any) (keys []string, _ error) {
			for _, k := range s.references(pod.(*corev1.Pod)) {
				keys = append(keys, k.String())
			}
			return keys, nil
		},
	})}
	for kind, informer := range s.watched {
		errs = append(errs, informer.SetTransform(slimInTenant),
			onChange(informer, func(object client.Object, gone bool) { s.tenantChanged(kind, object, gone) }))
	}
	return errors.Join(errs...)
}

func slimInTenant(object any) (any, error) {
	if o, ok := object.(*metav1.PartialObjectMetadata); ok {
		o.Labels, o.Annotations = nil, nil // "kubectl apply" keeps a whole Secret in one
	}
	return withoutManagedFields(object)
}

func (s *Session) references(pod *corev1.Pod) (keys []key) {
	for _, ref := range s.tenant.References(pod) {
		keys = append(keys, key{ref.Kind, pod.Namespace, ref.Name})
	}
	return keys
}

func (s *Session) tenantChanged(kind translate.Kind, object client.Object, gone bool) {
	k := key{kind, object.GetNamespace(), object.GetName()}
	if gone || object.GetDeletionTimestamp() != nil {
		s.hurry(k, 0)
	} else {
		s.enqueue(k)
	}
	switch o := object.(type) {
	case *corev1.Pod:
		if !gone {
			return
		}
		for _, ref := range s.references(o) {
			s.enqueue(ref)
		}
		if o.Spec.NodeName != "" {
			s.enqueue(key{kind: nodeKind, name: o.Spec.NodeName})
		}
	case *corev1.Service:
		for _, slice := range indexed[*discoveryv1.EndpointSlice](s.watched[sliceKind], cache.NamespaceIndex, o.Namespace) {
			if slice.Labels[discoveryv1.LabelServiceName] == o.Name {
				s.enqueue(key{sliceKind, slice.Namespace, slice.Name})
			}
		}
	}
}

func keyOf(kind translate.Kind, host client.Object) key {
	if kind == namespaceKind {
		return key{kind: kind, name: host.GetAnnotations()[translate.NamespaceAnnotation]}
	}
	return key{kind, host.GetAnnotations()[translate.NamespaceAnnotation], translate.TenantName(kind, host.GetName())}
}

func (s *Session) owns(kind translate.Kind, host client.Object) bool {
	if kind == namespaceKind {
		return host.GetName() == s.tenant.HostNamespace(keyOf(kind, host).name) && host.GetLabels()[translate.IDLabel] == s.tenant.ID
	}
	return translate.Owns(s.tenant.Tenant, host)
}

func (s *Session) hostChanged(kind translate.Kind, object client.Object, gone bool) {
	if !s.owns(kind, object) {
		return
	}
	k := keyOf(kind, object)
	if pod, isPod := object.(*corev1.Pod); isPod && gone {
		// A Job needs the last exit codes, which only this event has.
		s.pods.update(k, func(notes *podNotes) { notes.final = pod })
		s.hurry(k, 0)
		return
	}
	s.enqueue(k)
}

func (s *Session) hostNodeChanged(name string) {
	if cached[corev1.Node](s.watched[nodeKind], "", name) != nil {
		s.enqueue(key{kind: nodeKind, name: name})
	}
}

// scan finds what is on the host and may be gone from the tenant. It only enqueues.
func (s *Session) scan(ctx context.Context) {
	for kind, informer := range s.host.stamped {
		for _, object := range indexed[client.Object](informer, byTenant, s.tenant.ID) {
			s.hostChanged(kind, object, false)
		}
	}
	for _, name := range s.tenant.Spec.Allow.StorageClasses {
		s.enqueue(key{kind: classKind, name: name})
	}
	for _, namespace := range indexed[*corev1.Namespace](s.host.stamped[namespaceKind], byTenant, s.tenant.ID) {
		s.guarded.delete(keyOf(namespaceKind, namespace).name)
		for _, kind := range []translate.Kind{translate.ConfigMap, translate.Secret} {
			list := &metav1.PartialObjectMetadataList{}
			list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(string(kind) + "List"))
			// After a failure the next scan tries again.
			_ = s.host.Live.List(ctx, list, client.InNamespace(namespace.Name), client.MatchingLabels{translate.IDLabel: s.tenant.ID})
			for i := range list.Items {
				if item := &list.Items[i]; strings.HasPrefix(item.Name, translate.TokensPrefix) {
					s.sweepTokens(item)
				} else {
					s.copied.swap(keyOf(kind, item), unchecked)
					s.hostChanged(kind, item, false)
				}
			}
		}
	}
}
