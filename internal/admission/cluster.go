package admission

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/podjson"
	"github.com/narthex-dev/narthex/internal/seal"
)

// cluster answers the webhook's questions from the cache, and asks the API
// server about an object that is too new to be there.
type cluster struct {
	cached, live client.Reader
	endpoint     registration.Endpoint
}

func namespaceMetadata() *metav1.PartialObjectMetadata {
	namespace := &metav1.PartialObjectMetadata{}
	namespace.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Namespace"))
	return namespace
}

func (c *cluster) get(ctx context.Context, name string, object client.Object) error {
	err := c.cached.Get(ctx, client.ObjectKey{Name: name}, object)
	if apierrors.IsNotFound(err) {
		return c.live.Get(ctx, client.ObjectKey{Name: name}, object)
	}
	return err
}

func (c *cluster) NamespaceLabels(ctx context.Context, name string) (map[string]string, error) {
	namespace := namespaceMetadata()
	if err := c.get(ctx, name, namespace); err != nil {
		return nil, fmt.Errorf("reading the pod's namespace: %w", err)
	}
	return namespace.Labels, nil
}

func (c *cluster) RuntimeClass(ctx context.Context, name string) (*nodev1.RuntimeClass, error) {
	class := &nodev1.RuntimeClass{}
	if err := c.get(ctx, name, class); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return class, nil
}

func (c *cluster) IsOwnPod(ctx context.Context, namespace string, pod *podjson.Document) (bool, error) {
	service := c.endpoint.Service
	if service == nil || namespace != service.Namespace || pod.Pod.Spec.ServiceAccountName != service.Name {
		return false, nil
	}
	own, err := registration.OwnDeployment(ctx, c.live, c.endpoint)
	if own == nil {
		return false, err
	}
	expression, err := seal.Deployment(own)
	if err != nil {
		return false, err
	}
	object, err := pod.Object(pod.Pod)
	if err != nil {
		return false, err
	}
	return seal.Holds(expression, namespace, object)
}
