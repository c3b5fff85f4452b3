package admission

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/podjson"
	"github.com/narthex-dev/narthex/internal/seal"
)

// cluster answers the webhook's questions from the cache, and asks the API
// server about an object that is too new to be there.
type cluster struct {
	cached, live client.Reader
	namespaces   *namespaceLabels
	endpoint     registration.Endpoint
}

func namespaceMetadata() *metav1.PartialObjectMetadata {
	namespace := &metav1.PartialObjectMetadata{}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	return namespace
}

// namespaceLabels is read for every pod, so it skips the cache's reflection and copying.
type namespaceLabels struct {
	mu     sync.RWMutex
	byName map[string]map[string]string
}

func (n *namespaceLabels) put(namespace *metav1.PartialObjectMetadata) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.byName[namespace.Name] = namespace.Labels
}

func (n *namespaceLabels) remove(name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byName, name)
}

func (n *namespaceLabels) get(name string) (map[string]string, bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	labels, known := n.byName[name]
	return labels, known
}

func (c *cluster) NamespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	if labels, known := c.namespaces.get(name); known {
		return labels, nil
	}
	namespace := namespaceMetadata()
	if err := c.live.Get(ctx, client.ObjectKey{Name: name}, namespace); err != nil {
		return nil, fmt.Errorf("reading the pod's namespace: %w", err)
	}
	return namespace.Labels, nil
}

func (c *cluster) RuntimeClass(ctx context.Context, name string) (*nodev1.RuntimeClass, error) {
	class := &nodev1.RuntimeClass{}
	err := c.cached.Get(ctx, client.ObjectKey{Name: name}, class)
	if apierrors.IsNotFound(err) {
		err = c.live.Get(ctx, client.ObjectKey{Name: name}, class)
	}
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return class, nil
}

func (c *cluster) TenantLabels(ctx context.Context, name string) (map[string]string, error) {
	tenant := &v1alpha1.Tenant{}
	err := c.cached.Get(ctx, client.ObjectKey{Name: name}, tenant, client.UnsafeDisableDeepCopy)
	if apierrors.IsNotFound(err) {
		err = c.live.Get(ctx, client.ObjectKey{Name: name}, tenant)
	}
	return tenant.Labels, client.IgnoreNotFound(err)
}

func (c *cluster) IsOwnPod(ctx context.Context, namespace string, pod *podjson.Document) (bool, error) {
	service := c.endpoint.Service
	if service == nil || namespace != service.Namespace || pod.Pod.Spec.ServiceAccountName != service.Name {
		return false, nil
	}
	own, err := registration.ReadOwn(ctx, c.live, c.endpoint)
	if own == nil {
		return false, err
	}
	expression, err := own.Workload().Seal()
	if err != nil {
		return false, err
	}
	object, err := pod.Object(pod.Pod)
	if err != nil {
		return false, err
	}
	return seal.Holds(expression, namespace, object)
}
