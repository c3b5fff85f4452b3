package syncer

import (
	"context"
	"errors"
	"maps"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

func (s *Session) syncService(ctx context.Context, k key) error {
	source, _ := s.source(k).(*corev1.Service)
	host, _ := s.hostObject(k).(*corev1.Service)
	switch {
	case host != nil && (source == nil || source.UID != translate.SourceUID(host)):
		return s.removeOrphan(ctx, k, host, &corev1.Service{})
	case source == nil:
		s.quota.release(k)
		return nil
	case translate.IsAPI(k.namespace, k.name) && s.tenant.APISlice(source) == nil:
		return nil
	}
	wanted, refusal := s.tenant.Service(source, host)
	switch {
	case refusal != nil || wanted == nil:
		return errors.Join(refusal, s.withdrawService(ctx, k, host, refusal != nil))
	case host == nil:
		return s.createService(ctx, k, wanted)
	case translate.NeedsNewService(host, wanted):
		return s.deleteOnHost(ctx, host)
	}
	if translate.IsAPI(k.namespace, k.name) {
		s.enqueue(key{sliceKind, k.namespace, k.name})
	}
	if next := translate.UpdateService(host, wanted); !equality.Semantic.DeepEqual(next, host) {
		return fromHost(s.patchService(ctx, host, next), changeNotAccepted)
	}
	if source.Spec.Type != corev1.ServiceTypeLoadBalancer ||
		equality.Semantic.DeepEqual(source.Status.LoadBalancer, host.Status.LoadBalancer) {
		return nil
	}
	shown := source.DeepCopy()
	shown.Status.LoadBalancer = host.Status.LoadBalancer
	return s.live.Status().Update(ctx, shown)
}

func (s *Session) createService(ctx context.Context, k key, wanted *corev1.Service) error {
	if err := s.quota.charge(k, corev1.ResourceList{corev1.ResourceServices: count(1)}, wanted); err != nil {
		return err
	}
	return s.place(ctx, k, wanted, "the host does not accept the Service; if its cluster IP is taken there, recreate it to get another")
}

// withdrawService stops a host Service, which may be nil, from serving. A refused load balancer
// is left without endpoints instead of being deleted, since its public address could not be had again.
func (s *Session) withdrawService(ctx context.Context, k key, host *corev1.Service, refused bool) error {
	switch {
	case host == nil:
		s.quota.release(k)
		return nil
	case !refused || host.Spec.Type != corev1.ServiceTypeLoadBalancer:
		return s.deleteOnHost(ctx, host)
	}
	if next := translate.WithoutEndpoints(host); !maps.Equal(next.Spec.Selector, host.Spec.Selector) {
		return s.patchService(ctx, host, next)
	}
	return nil
}

func (s *Session) patchService(ctx context.Context, host, next *corev1.Service) error {
	return s.host.Live.Patch(ctx, next, client.MergeFromWithOptions(host, client.MergeFromWithOptimisticLock{}))
}

// syncSlice is only for Services without a selector. For the others each side works out its own.
func (s *Session) syncSlice(ctx context.Context, k key) error {
	host, _ := s.hostObject(k).(*discoveryv1.EndpointSlice)
	wanted, err := s.wantedSlice(k)
	switch {
	case wanted == nil && host == nil:
		return err
	case wanted == nil || host != nil && (host.AddressType != wanted.AddressType || !maps.Equal(host.Labels, wanted.Labels)):
		// Endpoints are made anew from the tenant's at any time, so the cache is enough.
		return errors.Join(err, s.deleteOnHost(ctx, host))
	case host == nil:
		return s.place(ctx, k, wanted, "the host does not accept the EndpointSlice")
	case equality.Semantic.DeepEqual(host.Endpoints, wanted.Endpoints) && equality.Semantic.DeepEqual(host.Ports, wanted.Ports):
		return nil
	}
	wanted.ResourceVersion = host.ResourceVersion
	return fromHost(s.host.Live.Update(ctx, wanted), changeNotAccepted)
}

func (s *Session) wantedSlice(k key) (*discoveryv1.EndpointSlice, error) {
	if translate.IsAPI(k.namespace, k.name) {
		return s.tenant.APISlice(s.apiService()), nil
	}
	source := cached[discoveryv1.EndpointSlice](s.watched[sliceKind], k.namespace, k.name)
	if source == nil || followsSelector(source) {
		return nil, nil
	}
	service := cached[corev1.Service](s.watched[serviceKind], k.namespace, source.Labels[discoveryv1.LabelServiceName])
	if service == nil || len(service.Spec.Selector) > 0 || translate.IsAPI(service.Namespace, service.Name) {
		return nil, nil
	}
	if _, refusal := s.tenant.Service(service, nil); refusal != nil {
		return nil, translate.Refusal("the slice's Service is refused")
	}
	// The slice could otherwise steer a Service of the operator's that has this name.
	if s.hostObject(key{serviceKind, k.namespace, service.Name}) == nil {
		return nil, errBehind
	}
	return s.tenant.EndpointSlice(source)
}

// followsSelector reports whether the tenant's own controller made a slice from a Service's selector.
func followsSelector(slice *discoveryv1.EndpointSlice) bool {
	return slice.Labels[discoveryv1.LabelManagedBy] == "endpointslice-controller.k8s.io"
}
