package syncer

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	leaseInterval = 10 * time.Second
	leaseSeconds  = 40
	// linger is how long a node stays in the tenant after its last pod.
	linger = 2 * time.Minute
)

func (s *Session) wantedNode(name string) (*corev1.Node, error) {
	host := cached[corev1.Node](s.host.nodes, "", name)
	if host == nil {
		host = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	address, portText, err := net.SplitHostPort(cmp.Or(s.tenant.Spec.Network.ProxyAddress, s.host.ProxyAddress))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err := cmp.Or(err, portErr); err != nil {
		return nil, fmt.Errorf("the proxy's address: %w", err)
	}
	return s.tenant.Node(host, address, int32(port)), nil
}

func (s *Session) publishNode(ctx context.Context, name string) error {
	if shown := cached[corev1.Node](s.watched[nodeKind], "", name); shown != nil && shown.Labels[translate.ManagedLabel] != "" {
		return nil
	}
	wanted, err := s.wantedNode(name)
	if err != nil {
		return err
	}
	// One that the tenant made itself is taken over.
	if err = s.live.Create(ctx, wanted.DeepCopy()); apierrors.IsAlreadyExists(err) {
		err = s.live.Patch(ctx, &corev1.Node{ObjectMeta: wanted.ObjectMeta}, client.Merge)
	}
	return err
}

// hosts goes by the host's pods, or a tenant could learn of any node by naming it.
func (s *Session) hosts(node string) bool {
	for _, pod := range indexed[*podSummary](s.watched[podKind], byNode, node) {
		host := cached[corev1.Pod](s.host.stamped[podKind], s.tenant.HostNamespace(pod.Namespace), pod.Name)
		if host != nil && host.Spec.NodeName == node {
			return true
		}
	}
	return false
}

func (s *Session) syncNode(ctx context.Context, name string) error {
	shown := cached[corev1.Node](s.watched[nodeKind], "", name)
	switch hosts := s.hosts(name); {
	case hosts && shown == nil:
		return s.publishNode(ctx, name)
	case shown == nil || shown.Labels[translate.ManagedLabel] == "":
		s.idleSince.delete(name)
		return nil
	case !hosts:
		return s.retireNode(ctx, shown)
	}
	s.idleSince.delete(name)
	wanted, err := s.wantedNode(name)
	if err != nil {
		return err
	}
	next := shown.DeepCopy()
	next.Labels, next.Status = labels.Merge(shown.Labels, wanted.Labels), wanted.Status
	if translate.NodeIsReady(shown) == translate.NodeIsReady(wanted) {
		next.Status.Conditions = shown.Status.Conditions
	}
	next.Status.Phase = shown.Status.Phase
	if equality.Semantic.DeepEqual(next, shown) {
		return nil
	}
	return s.live.Status().Update(ctx, next)
}

func (s *Session) retireNode(ctx context.Context, shown *corev1.Node) error {
	since := s.idleSince.update(shown.Name, func(t *time.Time) { *t = cmp.Or(*t, time.Now()) })
	if left := linger - time.Since(since); left > 0 {
		s.queue.AddAfter(key{kind: nodeKind, name: shown.Name}, left)
		return nil
	}
	s.placing.Lock()
	defer s.placing.Unlock()
	if s.idleSince.get(shown.Name).IsZero() {
		return errBehind // a pod has just been bound to it
	}
	return s.deleteInTenant(ctx, shown)
}

// renewLeases is the heartbeat that a stock controller manager expects. It stops with the host node's.
func (s *Session) renewLeases(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	for _, shown := range listed[*corev1.Node](s.watched[nodeKind]) {
		if shown.Labels[translate.ManagedLabel] == "" {
			continue
		}
		if !s.hosts(shown.Name) {
			s.enqueue(key{kind: nodeKind, name: shown.Name})
		} else if host := cached[corev1.Node](s.host.nodes, "", shown.Name); host == nil || !translate.NodeIsReady(host) {
			continue
		}
		lease := &coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{
				Namespace:       corev1.NamespaceNodeLease,
				Name:            shown.Name,
				OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: shown.Name, UID: shown.UID}},
			},
			Spec: coordinationv1.LeaseSpec{
				HolderIdentity: &shown.Name, LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(metav1.NowMicro()),
			},
		}
		if apierrors.IsNotFound(s.live.Patch(ctx, lease.DeepCopy(), client.Merge)) {
			_ = s.live.Create(ctx, lease) // the next beat tries again
		}
	}
}
