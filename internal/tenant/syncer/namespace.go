package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// guardName names the NetworkPolicy, and the role by which Narthex may write in a host namespace.
	guardName = translate.ReservedPrefix + "tenant"
	// ownLabelsAnnotation lists the labels that came from the Tenant, so that one can be taken away.
	ownLabelsAnnotation = "tenant.narthex.dev/labels"
)

// prepare makes a host namespace and its guards. Nothing goes into one before that has succeeded.
func (s *Session) prepare(ctx context.Context, namespace string) error {
	lock := s.prepared.update(namespace, func(m **sync.Mutex) { *m = cmp.Or(*m, &sync.Mutex{}) })
	lock.Lock()
	defer lock.Unlock()
	if s.guarded.get(namespace) {
		return nil
	}
	k := key{kind: namespaceKind, name: namespace}
	host := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.tenant.HostNamespace(namespace)}}
	if _, err := controllerutil.CreateOrUpdate(ctx, s.host.Live, host, func() error {
		if host.UID != "" && (!s.owns(namespaceKind, host) || host.DeletionTimestamp != nil) {
			return fmt.Errorf("the host namespace %s is not this tenant's, or is being deleted", host.Name)
		}
		for key := range strings.FieldsSeq(host.Annotations[ownLabelsAnnotation]) {
			delete(host.Labels, key)
		}
		own := s.tenant.NamespaceLabels()
		host.Labels = labels.Merge(host.Labels, own)
		host.Annotations = labels.Merge(host.Annotations, labels.Set{
			translate.NamespaceAnnotation: namespace,
			translate.OriginAnnotation:    translate.Origin(s.tenant.Tenant),
			ownLabelsAnnotation:           strings.Join(slices.Sorted(maps.Keys(own)), " "),
		})
		return s.quota.charge(k, corev1.ResourceList{namespaces: count(1)}, host)
	}); err != nil {
		return err
	}
	named := metav1.ObjectMeta{Namespace: host.Name, Name: guardName}
	binding := &rbacv1.RoleBinding{ObjectMeta: named}
	account := &corev1.ServiceAccount{ObjectMeta: named}
	network := &networkingv1.NetworkPolicy{ObjectMeta: named}
	for _, guard := range []struct {
		client.Object
		set func()
	}{
		{binding, func() {
			binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: guardName}
			binding.Subjects = []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: s.host.User}}
		}},
		{account, func() { account.AutomountServiceAccountToken = new(false) }},
		{network, func() {
			if wanted := s.tenant.NetworkPolicy(); !equality.Semantic.DeepEqual(wanted, network.Spec) {
				network.Spec = wanted
			}
		}},
	} {
		if _, err := controllerutil.CreateOrUpdate(ctx, s.host.Live, guard.Object, func() error { guard.set(); return nil }); err != nil {
			return err
		}
	}
	s.guarded.swap(namespace, true)
	return nil
}

// syncNamespace keeps the guards of a host namespace that exists. One is made only when something needs it.
func (s *Session) syncNamespace(ctx context.Context, name string) error {
	k := key{kind: namespaceKind, name: name}
	host := cached[corev1.Namespace](s.host.stamped[namespaceKind], "", s.tenant.HostNamespace(name))
	if host == nil || host.DeletionTimestamp != nil {
		return s.forgetNamespace(ctx, k)
	}
	if cached[corev1.Namespace](s.watched[namespaceKind], "", name) != nil {
		if !labels.SelectorFromValidatedSet(s.tenant.NamespaceLabels()).Matches(labels.Set(host.Labels)) {
			s.guarded.delete(name)
		}
		return s.prepare(ctx, name)
	}
	if gone, err := s.confirmGone(ctx, k, &corev1.Namespace{}, ""); !gone {
		return err
	}
	return s.deleteOnHost(ctx, host)
}

func (s *Session) forgetNamespace(ctx context.Context, k key) error {
	if s.prepared.get(k.name) == nil {
		s.quota.release(k)
		return nil
	}
	host := &corev1.Namespace{}
	err := s.host.Live.Get(ctx, client.ObjectKey{Name: s.tenant.HostNamespace(k.name)}, host)
	if apierrors.IsNotFound(err) || host.DeletionTimestamp != nil {
		s.guarded.delete(k.name)
		s.prepared.delete(k.name)
		s.quota.release(k)
	}
	return client.IgnoreNotFound(err)
}

var errBehind = errors.New("the cache is behind")

// confirmGone asks the tenant's API server, since a cache miss never justifies a delete.
// With a UID, a newer object of that name also counts as gone.
func (s *Session) confirmGone(ctx context.Context, k key, empty client.Object, uid types.UID) (bool, error) {
	switch err := s.live.Get(ctx, k.inTenant(), empty); {
	case isMissing(err, k.name) || err == nil && uid != "" && empty.GetUID() != uid:
		return true, nil
	default:
		return false, cmp.Or(err, errBehind)
	}
}

// isMissing tells an API server's answer from the 404 of something that stands in its place.
func isMissing(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) && status.ErrStatus.Details != nil &&
		status.ErrStatus.Details.Name == name
}

func (s *Session) deleteOnHost(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	return client.IgnoreNotFound(s.host.Live.Delete(ctx, object.DeepCopyObject().(client.Object),
		append(options, client.Preconditions{UID: new(object.GetUID())})...))
}
