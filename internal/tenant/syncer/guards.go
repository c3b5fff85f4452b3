package syncer

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/internal/kube/changes"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// guardName names the NetworkPolicy, the pods' service account, and the role and binding that let the syncer write in a host namespace.
	guardName = translate.ReservedPrefix + "tenant"
	// proxyRoleName names the role and binding that let the kubelet proxy reach the pods of a host namespace.
	proxyRoleName = guardName + "-proxy"
)

// guard is an object that every host namespace must have before anything of the tenant's is put in it.
type guard struct {
	kind   translate.Kind
	object client.Object
	// mutate sets the wanted fields of object.
	mutate func()
}

// guards lists the syncer's RoleBinding first, since it grants the right to write the NetworkPolicy and the ServiceAccount.
func (n *Namespaces) guards(hostNamespace string, syncing bool) []guard {
	named := metav1.ObjectMeta{Namespace: hostNamespace, Name: guardName}
	policy, account := &networkingv1.NetworkPolicy{ObjectMeta: named}, &corev1.ServiceAccount{ObjectMeta: named}
	return []guard{
		bindingGuard(hostNamespace, guardName, n.user),
		{"NetworkPolicy", policy, func() {
			// The policy has the address from the kubeconfig. A wrong kubeconfig must not cut running pods off from their API server.
			if syncing || policy.UID == "" {
				policy.Spec = n.engine.Tenant.NetworkPolicy()
			}
		}},
		{"ServiceAccount", account, func() { account.AutomountServiceAccountToken = new(false) }},
		bindingGuard(hostNamespace, proxyRoleName, n.proxyUser),
	}
}

func bindingGuard(hostNamespace, role, user string) guard {
	binding := &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: hostNamespace, Name: role}}
	return guard{"RoleBinding", binding, func() {
		binding.RoleRef = rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}
		binding.Subjects = subjects(user)
	}}
}

func subjects(user string) []rbacv1.Subject {
	return []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}}
}

// applyGuards tries every guard, so that one that cannot be written does not delay the others.
func applyGuards(ctx context.Context, host client.Client, guards []guard) error {
	var errs []error
	for _, g := range guards {
		_, err := controllerutil.CreateOrUpdate(ctx, host, g.object, func() error { g.mutate(); return nil })
		errs = append(errs, RepairError(err, g.kind, client.ObjectKeyFromObject(g.object)))
	}
	return errors.Join(errs...)
}

// newGuardInformers watches the guards by name in all namespaces, which is all that the syncer's rights allow.
func (h *Host) newGuardInformers() (informers []*informer) {
	handler := changes.Handler(func(guard client.Object, _ bool) {
		h.forEachEngine(func(e *Engine) { e.Namespaces.guardChanged(guard.GetNamespace()) })
	})
	for _, watched := range []struct {
		kind schema.GroupVersionKind
		name string
	}{
		{rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), guardName},
		{rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), proxyRoleName},
		{corev1.SchemeGroupVersion.WithKind("ServiceAccount"), guardName},
		{networkingv1.SchemeGroupVersion.WithKind("NetworkPolicy"), guardName},
	} {
		q := query{client: h.Live, kind: watched.kind, metadataOnly: true, fields: metav1.ObjectNameField + "=" + watched.name}
		informers = append(informers, newInformer(q, Watch{}, handler))
	}
	return informers
}
