package syncer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// guardName names the NetworkPolicy, the pods' account, and the role by which Narthex may write in a host namespace.
	guardName = translate.ReservedPrefix + "tenant"
	// proxyRoleName names the role, and its binding, by which the kubelet proxy reaches the pods of a host namespace.
	proxyRoleName = guardName + "-proxy"
	// ownLabelsAnnotation lists the labels that came from the Tenant, so that one can be taken away.
	ownLabelsAnnotation = "tenant.narthex.dev/labels"
)

var errNamespaceEnding = errors.New("the host namespace is being deleted")

// watchGuards watches the objects of that one name in all namespaces, which is all that Narthex has the right to.
func (h *Host) watchGuards() (informers []cache.SharedIndexInformer, err error) {
	for _, guard := range []struct {
		resource schema.GroupVersionResource
		name     string
	}{
		{rbacv1.SchemeGroupVersion.WithResource("rolebindings"), guardName},
		{rbacv1.SchemeGroupVersion.WithResource("rolebindings"), proxyRoleName},
		{corev1.SchemeGroupVersion.WithResource("serviceaccounts"), guardName},
		{networkingv1.SchemeGroupVersion.WithResource("networkpolicies"), guardName},
	} {
		informer := newInformer(h.Metadata.Resource(guard.resource), &metav1.PartialObjectMetadata{},
			selection{fields: metav1.ObjectNameField + "=" + guard.name}, trimOnHost)
		if err := onChange(informer, h.guardChanged); err != nil {
			return nil, err
		}
		informers = append(informers, informer)
	}
	return informers, nil
}

func (h *Host) guardChanged(guard client.Object, _ bool) {
	namespace := cached[corev1.Namespace](h.stamped[namespaceKind], "", guard.GetNamespace())
	if namespace == nil {
		return
	}
	if s := h.session(namespace); s != nil && s.owns(namespaceKind, namespace) {
		s.checkGuards(keyOf(namespaceKind, namespace).name)
	}
}

func (s *Session) enqueueGuards() {
	for _, host := range s.hostObjects(namespaceKind) {
		s.checkGuards(keyOf(namespaceKind, host).name)
	}
}

// checkGuards lets nothing new into a host namespace until its guards have been read again.
func (s *Session) checkGuards(namespace string) {
	s.guarded.delete(namespace)
	s.hostQueue.AddWithOpts(priorityqueue.AddOpts{Priority: new(urgent)}, key{kind: guardsKind, name: namespace})
}

// prepare makes a host namespace and its guards. Nothing goes into one before that has succeeded.
func (s *Session) prepare(ctx context.Context, namespace string) error {
	k := key{kind: namespaceKind, name: namespace}
	defer s.namespaceLocks.lock(k)()
	if s.guarded.get(namespace) {
		return nil
	}
	return s.applyGuards(ctx, k)
}

// syncGuards puts back the guards of a host namespace that exists.
func (s *Session) syncGuards(ctx context.Context, namespace string) error {
	k := key{kind: namespaceKind, name: namespace}
	defer s.namespaceLocks.lock(k)()
	s.guarded.delete(namespace)
	if host := s.hostObject(k); host != nil && host.GetDeletionTimestamp() == nil {
		return s.applyGuards(ctx, k)
	}
	s.stopWatchingCopies(namespace)
	s.quota.release(k)
	return nil
}

func (s *Session) applyGuards(ctx context.Context, k key) error {
	host, err := s.applyNamespace(ctx, k)
	if err != nil {
		return err
	}
	named, syncing := metav1.ObjectMeta{Namespace: host.Name, Name: guardName}, s.syncing.reached()
	binding := &rbacv1.RoleBinding{ObjectMeta: named}
	proxyBinding := &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: host.Name, Name: proxyRoleName}}
	account := &corev1.ServiceAccount{ObjectMeta: named}
	network := &networkingv1.NetworkPolicy{ObjectMeta: named}
	for _, guard := range []struct {
		kind   translate.Kind
		object client.Object
		set    func()
	}{
		{"RoleBinding", binding, func() {
			binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: guardName}
			binding.Subjects = []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: s.host.User}}
		}},
		{"NetworkPolicy", network, func() {
			// It has the kubeconfig's address, and a wrong one must not cut running pods off from their API server.
			if syncing || network.UID == "" {
				network.Spec = s.tenant.NetworkPolicy()
			}
		}},
		{"RoleBinding", proxyBinding, func() {
			proxyBinding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: proxyRoleName}
			proxyBinding.Subjects = []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: s.host.ProxyUser}}
		}},
		{"ServiceAccount", account, func() { account.AutomountServiceAccountToken = new(false) }},
	} {
		if _, err := controllerutil.CreateOrUpdate(ctx, s.host.Live, guard.object, func() error { guard.set(); return nil }); err != nil {
			return missingIf(err, guard.kind, client.ObjectKeyFromObject(guard.object))
		}
	}
	if !syncing {
		return nil
	}
	if err := s.watchCopies(k.name, host); err != nil {
		return err
	}
	s.guarded.swap(k.name, true)
	return nil
}

func (s *Session) applyNamespace(ctx context.Context, k key) (*corev1.Namespace, error) {
	host := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.onHost(k).Name}}
	charge := corev1.ResourceList{namespaces: count(1)}
	_, err := controllerutil.CreateOrUpdate(ctx, s.host.Live, host, func() error {
		switch {
		case host.UID == "":
			if err := s.admitNamespace(ctx, k, charge); err != nil {
				return err
			}
		case !s.owns(namespaceKind, host):
			return fmt.Errorf("the host namespace %s is not this tenant's", host.Name)
		case host.DeletionTimestamp != nil:
			return errNamespaceEnding
		default:
			s.quota.force(k, charge)
		}
		for key := range strings.FieldsSeq(host.Annotations[ownLabelsAnnotation]) {
			delete(host.Labels, key)
		}
		own := s.tenant.NamespaceLabels()
		host.Labels = labels.Merge(host.Labels, own)
		host.Annotations = labels.Merge(host.Annotations, labels.Set{
			translate.NamespaceAnnotation: k.name,
			translate.OriginAnnotation:    translate.Origin(s.tenant.Tenant),
			ownLabelsAnnotation:           strings.Join(slices.Sorted(maps.Keys(own)), " "),
		})
		return s.quota.charge(k, charge, host)
	})
	if err != nil && host.UID == "" && s.hostObject(k) == nil {
		s.quota.release(k)
	}
	return host, err
}

// admitNamespace comes before a host namespace is made, so that the deletion of the tenant's cannot go unseen.
func (s *Session) admitNamespace(ctx context.Context, k key, charge corev1.ResourceList) error {
	source := s.source(k)
	if !s.syncing.reached() || source == nil || source.GetDeletionTimestamp() != nil {
		return errBehind
	}
	if err := s.quota.check(k, charge); err != nil {
		return err
	}
	return s.addFinalizer(ctx, source)
}
