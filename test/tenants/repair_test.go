package tenants

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/test/harness"
)

const (
	guardName    = "narthex-tenant"
	rootCACopy   = "narthex-kube-root-ca.crt"
	withSettings = `spec: {volumes: [{name: a, configMap: {name: settings}}, {name: b, secret: {secretName: settings}}]}`
)

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func (f *fixture) addSettings() {
	f.Helper()
	f.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {key: value}}`)
	f.create(`{apiVersion: v1, kind: Secret, metadata: {name: settings}, stringData: {key: value}}`)
}

// awaitNew waits for an object of that name with another UID than old, and reads it.
func (f *fixture) awaitNew(c client.Client, object client.Object, old types.UID) {
	f.Helper()
	harness.Eventually(f, fmt.Sprintf("%T %s", object, object.GetName()), func() error {
		if err := c.Get(f.Context(), client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		return harness.Expect(object.GetUID() != old, "the old one")
	})
}

// remove deletes an object, finalizers or not.
func (f *fixture) remove(c client.Client, object client.Object) {
	f.Helper()
	f.must(c.Delete(f.Context(), object))
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "finalizers": null}}`, object.GetUID())
	err := c.Patch(f.Context(), object.DeepCopyObject().(client.Object), client.RawPatch(types.MergePatchType, patch))
	// The object may be gone already, or even have been made again.
	if !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
		f.must(client.IgnoreNotFound(err))
	}
}

// A pod or bound claim that the host loses is not made again, since the tenant would take the new one for the old. Other tests cover those.
func TestWhatTheSyncerMakesComesBackWhenItIsDeleted(t *testing.T) {
	f := inNewTenant(t)
	f.configure(`{"spec": {"allow": {"endpointCIDRs": ["192.0.2.0/24"]}}}`)
	f.addSettings()
	f.create(`{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 80}]}}`)
	f.create(`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: db, labels: {kubernetes.io/service-name: db}},
  addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]}`)
	f.create(fmt.Sprintf(claimFormat, "unbound"))
	f.addPod("web", withSettings)
	f.addPod("unlinked", `spec: {enableServiceLinks: false}`)
	own, claim := f.awaitTenantPod("web", running), f.addClaim("bound")
	onHost := []client.Object{
		&networkingv1.NetworkPolicy{ObjectMeta: named(f.hostNS, guardName)},
		&rbacv1.RoleBinding{ObjectMeta: named(f.hostNS, guardName)},
		&rbacv1.RoleBinding{ObjectMeta: named(f.hostNS, guardName+"-proxy")},
		&corev1.ServiceAccount{ObjectMeta: named(f.hostNS, guardName)},
		&corev1.ConfigMap{ObjectMeta: named(f.hostNS, "settings")},
		&corev1.ConfigMap{ObjectMeta: named(f.hostNS, rootCACopy)},
		&corev1.ConfigMap{ObjectMeta: named(f.hostNS, "narthex-service-links")},
		&corev1.ConfigMap{ObjectMeta: named(f.hostNS, "narthex-api-server-link")},
		&corev1.Secret{ObjectMeta: named(f.hostNS, "settings")},
		&corev1.Secret{ObjectMeta: named(f.hostNS, translate.TokensSecret(own.UID))},
		&corev1.Service{ObjectMeta: named(f.hostNS, "db")},
		&discoveryv1.EndpointSlice{ObjectMeta: named(f.hostNS, "db")},
		claimNamed(f.hostNS, "unbound"),
	}
	if harness.AtLeast(cluster, "1.33") {
		first := netip.MustParsePrefix(f.lab.Object.Spec.Network.ServiceCIDR).Addr().String()
		onHost = append(onHost, &networkingv1.IPAddress{ObjectMeta: named("", first)})
	}
	inTenant := []client.Object{
		&corev1.Node{ObjectMeta: named("", own.Spec.NodeName)},
		&coordinationv1.Lease{ObjectMeta: named(corev1.NamespaceNodeLease, own.Spec.NodeName)},
		&coordinationv1.Lease{ObjectMeta: named(metav1.NamespaceSystem, "narthex-"+translate.ID(f.lab.Object))},
		&storagev1.StorageClass{ObjectMeta: named("", "standard")},
		&corev1.PersistentVolume{ObjectMeta: named("", translate.VolumeName(translate.SourceUID(claim)))},
	}
	for c, objects := range map[*harness.Client][]client.Object{f.host: onHost, f.tenant: inTenant} {
		for _, object := range objects {
			f.awaitNew(c, object, "")
			f.remove(c, object)
			f.awaitNew(c, object, object.GetUID())
		}
	}

	t.Log("a change to a slice is synced")
	slice := &discoveryv1.EndpointSlice{ObjectMeta: named(f.hostNS, "db")}
	f.patch(f.tenant, &discoveryv1.EndpointSlice{ObjectMeta: named(f.tenantNS, "db")}, `endpoints: [{addresses: [192.0.2.2]}]`)
	harness.Eventually(t, "the new address", func() error {
		f.host.Reload(t, slice)
		return harness.Expect(slice.Endpoints[0].Addresses[0] == "192.0.2.2", slice.Endpoints)
	})

	t.Log("they are all deleted while Narthex is down")
	f.duringOutage(func() {
		for _, object := range onHost {
			f.remove(f.host, object)
		}
	})
	for _, object := range onHost {
		f.awaitNew(f.host, object, object.GetUID())
	}
	f.awaitTenant("Syncing")
}

func TestChangesToGuardsAndCopiesAreUndone(t *testing.T) {
	f := in(t, automatic)
	f.addSettings()
	f.addPod("web", withSettings)
	f.awaitHostPod("web", running)
	network := &networkingv1.NetworkPolicy{ObjectMeta: named(f.hostNS, guardName)}
	settings := &corev1.ConfigMap{ObjectMeta: named(f.hostNS, "settings")}
	f.patch(f.host, network, `spec: {policyTypes: [Ingress]}`)
	f.patch(f.host, settings, `data: {key: other}`)
	harness.Eventually(t, "both to be put right", func() error {
		f.host.Reload(t, network)
		f.host.Reload(t, settings)
		return harness.Expect(len(network.Spec.PolicyTypes) == 2 && settings.Data["key"] == "value", []client.Object{network, settings})
	})
}

// The namespace has no session, as after its Tenant was deleted.
func TestARoleBindingForTheAdmissionAccountIsRewrittenAtStart(t *testing.T) {
	f := in(t, automatic)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.hostNS, Labels: map[string]string{translate.IDLabel: "deleted"}}}
	f.must(harness.NewClient(t, asSyncer()).Create(t.Context(), namespace))
	binding := &rbacv1.RoleBinding{
		ObjectMeta: named(f.hostNS, guardName),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: guardName},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "system:serviceaccount:kube-system:narthex"}},
	}
	f.duringOutage(func() { f.host.Add(t, binding) })
	harness.Eventually(t, "the binding to change", func() error {
		f.host.Reload(t, binding)
		return harness.Expect(len(binding.Subjects) == 1 && binding.Subjects[0].Name == syncerUser, binding.Subjects)
	})
}

func TestARecreatedHostNamespaceGetsAllThatItsPodsNeed(t *testing.T) {
	f := in(t, automatic)
	f.addSettings()
	f.addPod("first", withSettings)
	f.awaitTenantPod("first", running)
	f.addPod("waiting", `spec: {schedulingGates: [{name: example.com/wait}], volumes: [{name: a, configMap: {name: settings}}]}`)
	namespace := f.hostNamespace()
	f.must(f.host.Delete(t.Context(), namespace))
	f.awaitDeleted(namespace)
	f.addPod("second", withSettings)
	f.awaitHostPod("second", running)
	for _, object := range []client.Object{
		&networkingv1.NetworkPolicy{ObjectMeta: named(f.hostNS, guardName)},
		&corev1.ConfigMap{ObjectMeta: named(f.hostNS, rootCACopy)},
		&corev1.ConfigMap{ObjectMeta: named(f.hostNS, "settings")},
		&corev1.Secret{ObjectMeta: named(f.hostNS, "settings")},
	} {
		f.host.Reload(t, object)
	}
}

// block makes the host refuse new objects of a resource, such as probe, in the fixture's namespace.
func (f *fixture) block(resource string, probe client.Object) (unblock func()) {
	f.Helper()
	quota := harness.Parse(f, `{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: %s, name: none}, spec: {hard: {count/%s: "0"}}}`,
		f.hostNS, resource)
	f.must(f.host.Create(f.Context(), quota))
	harness.Eventually(f, "the quota to hold", func() error {
		err := f.host.Create(f.Context(), probe.DeepCopyObject().(client.Object), client.DryRunAll)
		return harness.Expect(strings.Contains(fmt.Sprint(err), "exceeded quota"), err)
	})
	return func() { f.must(f.host.Delete(f.Context(), quota)) }
}

func TestAGuardThatCannotBePutBackIsReportedAndHoldsNewPodsBack(t *testing.T) {
	f := in(t, automatic)
	f.addPod("first", "")
	f.awaitHostPod("first", exists)
	unblock := f.block("networkpolicies.networking.k8s.io", &networkingv1.NetworkPolicy{ObjectMeta: named(f.hostNS, "probe")})
	f.must(f.host.Delete(t.Context(), &networkingv1.NetworkPolicy{ObjectMeta: named(f.hostNS, guardName)}))
	f.awaitTenant("MissingObjects")
	f.addPod("second", "")
	f.awaitGauge("narthex_tenant_missing_objects", 1)
	harness.Contains(t, f.status(), "NetworkPolicy "+f.hostNS+"/"+guardName)
	f.must(f.checkMissing(f.host, &corev1.Pod{}, f.hostNS, "second"))
	unblock()
	f.awaitHostPod("second", exists)
	f.awaitTenant("Syncing")
	f.awaitGauge("narthex_tenant_missing_objects", 0)
}

func TestANewPodNeverGetsADeletedSecretsValue(t *testing.T) {
	const optional = `spec: {volumes: [{name: v, secret: {secretName: settings, optional: true}}]}`
	f := in(t, automatic)
	f.addSettings()
	f.addPod("old", optional)
	f.awaitHostPod("old", running)
	f.must(f.tenant.Delete(t.Context(), &corev1.Secret{ObjectMeta: named(f.tenantNS, "settings")}))
	copied := &corev1.Secret{ObjectMeta: named(f.hostNS, "settings")}
	harness.Eventually(t, "the copy to be emptied", func() error {
		f.host.Reload(t, copied)
		return harness.Expect(len(copied.Data) == 0, slices.Collect(maps.Keys(copied.Data)))
	})
	f.addPod("new", optional)
	f.awaitHostPod("new", running)
}
