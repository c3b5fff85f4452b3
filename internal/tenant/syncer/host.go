// Package syncer keeps one tenant's API server and the host in step. Each tenant has a
// Session with a queue and workers of its own, so none can hold up another. All state
// can be rebuilt from the two API servers.
package syncer

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const byTenant = "tenant"

// Clients are the ways to one API server.
type Clients struct {
	Typed    kubernetes.Interface
	Metadata metadata.Interface
	// Live reads from no cache.
	Live client.Client
}

// Host is what all sessions share: one watch for each kind, filtered by label.
type Host struct {
	Clients
	Chain        func() (*policy.Chain, error)
	RuntimeClass func(ctx context.Context, name string) (*nodev1.RuntimeClass, error)
	// ProxyAddress is the default HOST:PORT at which tenants reach the kubelet proxy.
	ProxyAddress string
	// User and ProxyUser are the names by which the host knows the syncer and the kubelet proxy.
	User, ProxyUser string
	Log             *slog.Logger

	stamped        map[translate.Kind]cache.SharedIndexInformer
	nodes, classes cache.SharedIndexInformer
	// addresses and serviceRanges are nil on a host that lacks their API.
	addresses, serviceRanges cache.SharedIndexInformer
	turns                    turns

	mu       sync.RWMutex
	sessions map[string]*Session
}

// Start returns once the watches hold what exists.
func (h *Host) Start(ctx context.Context) error {
	core, own := h.Typed.CoreV1(), selection{labels: translate.IDLabel}
	h.sessions = map[string]*Session{}
	h.nodes = newInformer(core.Nodes(), &corev1.Node{}, selection{}, trimOnHost)
	h.classes = newInformer(h.Typed.StorageV1().StorageClasses(), &storagev1.StorageClass{}, selection{}, trimOnHost)
	h.stamped = map[translate.Kind]cache.SharedIndexInformer{
		namespaceKind:   newInformer(core.Namespaces(), &corev1.Namespace{}, own, trimOnHost),
		podKind:         newInformer(core.Pods(""), &corev1.Pod{}, own, trimOnHost),
		serviceKind:     newInformer(core.Services(""), &corev1.Service{}, own, trimOnHost),
		sliceKind:       newInformer(h.Typed.DiscoveryV1().EndpointSlices(""), &discoveryv1.EndpointSlice{}, own, trimOnHost),
		translate.Claim: newInformer(core.PersistentVolumeClaims(""), &corev1.PersistentVolumeClaim{}, own, trimOnHost),
	}
	guards, err := h.watchGuards()
	if err != nil {
		return err
	}
	addresses, err := h.watchAddresses(ctx)
	if err != nil {
		return err
	}
	if err := h.addHandlers(); err != nil {
		return err
	}
	go h.relayEvents(ctx)
	var synced []cache.InformerSynced
	for _, informer := range slices.Concat(slices.Collect(maps.Values(h.stamped)), guards, addresses, []cache.SharedIndexInformer{h.nodes, h.classes}) {
		go informer.RunWithContext(ctx)
		synced = append(synced, informer.HasSynced)
	}
	cache.WaitForCacheSync(ctx.Done(), synced...)
	return ctx.Err()
}

func (h *Host) addHandlers() error {
	errs := []error{
		onChange(h.nodes, func(node *corev1.Node, _ bool) { h.each(func(s *Session) { s.hostNodeChanged(node.Name) }) }),
		onChange(h.classes, func(class *storagev1.StorageClass, _ bool) {
			h.each(func(s *Session) { s.enqueue(key{kind: classKind, name: class.Name}) })
		}),
	}
	for kind, informer := range h.stamped {
		errs = append(errs, informer.AddIndexers(cache.Indexers{byTenant: func(object any) ([]string, error) {
			return []string{object.(client.Object).GetLabels()[translate.IDLabel]}, nil
		}}), onChange(informer, func(object client.Object, gone bool) {
			if s := h.session(object); s != nil {
				s.hostChanged(kind, object, gone)
				s.scheduleCheckpoint()
			}
		}))
	}
	return errors.Join(errs...)
}

// trimOnHost drops what no session reads. Host objects are changed by patches, so nothing is lost by that.
func trimOnHost(object client.Object) client.Object {
	switch o := object.(type) {
	case *corev1.Node:
		o.Annotations, o.Status.Images = nil, nil
	case *corev1.Pod:
		o.Spec = mutablePart(&o.Spec)
	case *discoveryv1.EndpointSlice:
		if o.Labels[discoveryv1.LabelManagedBy] != translate.SliceManager {
			o.Endpoints = nil // the host's own, which inherit their Service's labels
		}
	case *networkingv1.IPAddress:
		o.Labels, o.OwnerReferences = nil, nil
	}
	return object
}

// mutablePart has what can change in a pod that exists, and what decides how it is ended.
func mutablePart(spec *corev1.PodSpec) corev1.PodSpec {
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, c := range containers {
			containers[i] = corev1.Container{Name: c.Name, Image: c.Image, Resources: c.Resources}
		}
	}
	for i, c := range spec.EphemeralContainers {
		spec.EphemeralContainers[i] = corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: c.Name}}
	}
	return corev1.PodSpec{
		InitContainers: spec.InitContainers, Containers: spec.Containers, EphemeralContainers: spec.EphemeralContainers,
		NodeName: spec.NodeName, Tolerations: spec.Tolerations, ReadinessGates: spec.ReadinessGates,
		ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds, TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds,
	}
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
