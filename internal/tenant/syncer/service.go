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
	source, host, err := pair[corev1.Service](ctx, s, k)
	if source == nil || err != nil {
		return err
	}
	isAPI := translate.IsAPI(k.namespace, k.name)
	if isAPI && s.tenant.APISlice(source) == nil {
		return nil
	}
	wanted, err := s.tenant.Service(source, host)
	switch {
	case wanted == nil || err != nil:
		if host != nil {
			return errors.Join(err, s.deleteOnHost(ctx, host))
		}
		s.quota.release(k)
		return err
	case host == nil:
		if err := s.quota.charge(k, corev1.ResourceList{corev1.ResourceServices: count(1)}, wanted); err != nil {
			return err
		}
		return place(ctx, s, k, wanted,
			"the host does not accept the Service; if its cluster IP is taken there, recreate it to get another")
	case isAPI:
		s.enqueue(key{sliceKind, k.namespace, k.name})
	}
	// The host's own allocations and defaults stay.
	next, from := host.DeepCopy(), wanted.Spec
	to := &next.Spec
	to.Type = from.Type
	to.Ports = from.Ports
	to.Selector = from.Selector
	to.PublishNotReadyAddresses = from.PublishNotReadyAddresses
	to.SessionAffinity = from.SessionAffinity
	to.SessionAffinityConfig = from.SessionAffinityConfig
	to.InternalTrafficPolicy = from.InternalTrafficPolicy
	to.ExternalTrafficPolicy, to.LoadBalancerSourceRanges = from.ExternalTrafficPolicy, from.LoadBalancerSourceRanges
	if !equality.Semantic.DeepEqual(next.Spec, host.Spec) {
		return fromHost(s.host.Live.Patch(ctx, next, client.MergeFromWithOptions(host, client.MergeFromWithOptimisticLock{})),
			changeNotAccepted)
	}
	if source.Spec.Type != corev1.ServiceTypeLoadBalancer ||
		equality.Semantic.DeepEqual(source.Status.LoadBalancer, host.Status.LoadBalancer) {
		return nil
	}
	shown := source.DeepCopy()
	shown.Status.LoadBalancer = host.Status.LoadBalancer
	return s.live.Status().Update(ctx, shown)
}

// syncSlice is only for Services without a selector. For the others each side works out its own.
func (s *Session) syncSlice(ctx context.Context, k key) error {
	at := s.onHost(k)
	host := cached[discoveryv1.EndpointSlice](s.host.stamped[sliceKind], at.Namespace, at.Name)
	if host != nil && !s.owns(sliceKind, host) {
		host = nil
	}
	wanted, err := s.wantedSlice(k)
	switch {
	case wanted == nil && host == nil:
		return err
	case wanted == nil || host != nil && (host.AddressType != wanted.AddressType || !maps.Equal(host.Labels, wanted.Labels)):
		// Endpoints are made anew from the tenant's at any time, so the cache is enough.
		return errors.Join(err, s.deleteOnHost(ctx, host))
	case host == nil:
		return place(ctx, s, k, wanted, "the host does not accept the EndpointSlice")
	case equality.Semantic.DeepEqual(host.Endpoints, wanted.Endpoints) && equality.Semantic.DeepEqual(host.Ports, wanted.Ports):
		return nil
	}
	wanted.ResourceVersion = host.ResourceVersion
	return fromHost(s.host.Live.Update(ctx, wanted), changeNotAccepted)
}

func (s *Session) wantedSlice(k key) (*discoveryv1.EndpointSlice, error) {
	if translate.IsAPI(k.namespace, k.name) {
		return s.tenant.APISlice(cached[corev1.Service](s.watched[serviceKind], k.namespace, k.name)), nil
	}
	source := cached[discoveryv1.EndpointSlice](s.watched[sliceKind], k.namespace, k.name)
	if source == nil {
		return nil, nil
	}
	service := cached[corev1.Service](s.watched[serviceKind], k.namespace, source.Labels[discoveryv1.LabelServiceName])
	if service == nil || len(service.Spec.Selector) > 0 || translate.IsAPI(service.Namespace, service.Name) {
		return nil, nil
	}
	// The slice could otherwise steer a Service of the operator's that has this name.
	at := s.onHost(key{serviceKind, k.namespace, service.Name})
	if cached[corev1.Service](s.host.stamped[serviceKind], at.Namespace, at.Name) == nil {
		return nil, errBehind
	}
	return s.tenant.EndpointSlice(source)
}
