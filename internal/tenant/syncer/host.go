// Package syncer keeps one tenant's API server and the host in step. Each tenant has a
// Session with a queue and workers of its own, so none can hold up another. All state
// can be rebuilt from the two API servers.
package syncer

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/changes"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const byTenant = "tenant"

// Host is what all sessions share: one watch for each kind, filtered by label.
type Host struct {
	// Live reads from the API server.
	Live         client.Client
	Chain        func() (*policy.Chain, error)
	RuntimeClass func(ctx context.Context, name string) (*nodev1.RuntimeClass, error)
	// ProxyAddress is the default HOST:PORT at which tenants reach the kubelet proxy.
	ProxyAddress string
	// User is the name by which the host knows Narthex.
	User string
	Log  *slog.Logger

	stamped        map[translate.Kind]cache.SharedIndexInformer
	nodes, classes cache.SharedIndexInformer
	turns          turns

	mu       sync.RWMutex
	sessions map[string]*Session
}

// Start returns once the watches hold what exists.
func (h *Host) Start(ctx context.Context, clients kubernetes.Interface) error {
	factory := func(labels string) informers.SharedInformerFactory {
		selected := informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = labels })
		return informers.NewSharedInformerFactoryWithOptions(clients, 0, informers.WithTransform(slimOnHost), selected)
	}
	own, all := factory(translate.IDLabel), factory("")
	h.sessions = map[string]*Session{}
	h.nodes = all.Core().V1().Nodes().Informer()
	h.classes = all.Storage().V1().StorageClasses().Informer()
	h.stamped = map[translate.Kind]cache.SharedIndexInformer{
		namespaceKind:   own.Core().V1().Namespaces().Informer(),
		podKind:         own.Core().V1().Pods().Informer(),
		serviceKind:     own.Core().V1().Services().Informer(),
		sliceKind:       own.Discovery().V1().EndpointSlices().Informer(),
		translate.Claim: own.Core().V1().PersistentVolumeClaims().Informer(),
	}
	var errs []error
	for kind, informer := range h.stamped {
		errs = append(errs, informer.AddIndexers(cache.Indexers{byTenant: func(object any) ([]string, error) {
			return []string{object.(client.Object).GetLabels()[translate.IDLabel]}, nil
		}}), onChange(informer, func(object client.Object, gone bool) {
			if s := h.session(object); s != nil {
				s.hostChanged(kind, object, gone)
			}
		}))
	}
	if err := errors.Join(append(errs,
		onChange(h.nodes, func(node *corev1.Node, _ bool) { h.each(func(s *Session) { s.hostNodeChanged(node.Name) }) }),
		onChange(h.classes, func(class *storagev1.StorageClass, _ bool) {
			h.each(func(s *Session) { s.enqueue(key{kind: classKind, name: class.Name}) })
		}),
	)...); err != nil {
		return err
	}
	go h.relayEvents(ctx, clients)
	for _, f := range []informers.SharedInformerFactory{own, all} {
		f.Start(ctx.Done())
		f.WaitForCacheSync(ctx.Done())
	}
	return ctx.Err()
}

func slimOnHost(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Node:
		o.Annotations, o.Status.Images = nil, nil
	case *discoveryv1.EndpointSlice:
		if o.Labels[discoveryv1.LabelManagedBy] != translate.SliceManager {
			o.Endpoints = nil // the host's own, which inherit their Service's labels
		}
	}
	return withoutManagedFields(object)
}

func withoutManagedFields(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	return object, nil
}

func onChange[T client.Object](informer cache.SharedIndexInformer, handle func(object T, gone bool)) error {
	_, err := informer.AddEventHandler(changes.To(handle))
	return err
}

// cached returns nil if the informer has no such object. The result must not be changed.
func cached[T any](informer cache.SharedIndexInformer, namespace, name string) *T {
	object, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // a store cannot fail
	typed, _ := object.(*T)
	return typed
}

func indexed[T any](informer cache.SharedIndexInformer, index, value string) (all []T) {
	objects, _ := informer.GetIndexer().ByIndex(index, value) // it fails only for an unknown index
	for _, object := range objects {
		all = append(all, object.(T))
	}
	return all
}

func (h *Host) session(object client.Object) *Session {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return h.sessions[object.GetLabels()[translate.IDLabel]]
}

func (h *Host) each(visit func(*Session)) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	for _, s := range h.sessions {
		visit(s)
	}
}

func (h *Host) register(id string, s *Session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.sessions[id] = s
	if s == nil {
		delete(h.sessions, id)
	}
}
