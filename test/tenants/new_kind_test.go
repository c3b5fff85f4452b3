package tenants

import (
	"context"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/test/harness"
)

const (
	syncerUser = "system:serviceaccount:kube-system:narthex-tenants"

	databaseCRD = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: databases.example.com},
  spec: {group: example.com, scope: Namespaced, names: {kind: Database, plural: databases}, versions: [{name: v1, served: true, storage: true,
    subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
	databaseFormat = `{apiVersion: example.com/v1, kind: Database, metadata: {namespace: %s, name: %s}, spec: {size: small}}`
)

// asSyncer connects to the host as the tenants role.
func asSyncer() *rest.Config {
	config := rest.CopyConfig(cluster.Config)
	config.Impersonate.UserName = syncerUser
	return config
}

// databases is all that the engine needs to know about a custom resource that holds data.
func databases(e *syncer.Engine) []syncer.Resource {
	type database = *unstructured.Unstructured
	withField := func(object, from database, field string) database {
		object = object.DeepCopy()
		object.Object[field] = from.Object[field]
		return object
	}
	one := corev1.ResourceList{"databases": syncer.Count(1)}
	return []syncer.Resource{{
		Kind:      "Database.example.com",
		API:       schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "databases"},
		Direction: syncer.ToHost,
		HoldsData: true,
		Quota:     one,
		Sync: syncer.CopyToHost(e, syncer.Translation[database]{
			Desired: func(_ syncer.Key, source, _ database) (database, error) {
				host, meta := &unstructured.Unstructured{}, e.Tenant.HostMeta(source)
				host.SetGroupVersionKind(source.GroupVersionKind())
				host.SetNamespace(meta.Namespace)
				host.SetName(meta.Name)
				host.SetLabels(meta.Labels)
				host.SetAnnotations(meta.Annotations)
				return withField(host, source, "spec"), nil
			},
			Merge:  func(host, desired database) database { return withField(host, desired, "spec") },
			Charge: func(database) corev1.ResourceList { return one },
			Status: func(ctx context.Context, source, host database) error {
				if reflect.DeepEqual(source.Object["status"], host.Object["status"]) {
					return nil
				}
				return e.TenantClient.Status().Update(ctx, withField(source, host, "status"))
			},
		}),
	}}
}

// syncInProcess syncs the fixture's API server, as a tenant that the running replica does not know, and returns its host namespace.
func (f *fixture) syncInProcess(resources func(*syncer.Engine) []syncer.Resource) (hostNamespace string) {
	f.Helper()
	live, err := client.NewWithWatch(asSyncer(), client.Options{})
	f.must(err)
	host := &syncer.Host{
		Live: live, Resources: resources, User: syncerUser, ProxyUser: "proxy", Clock: clock.RealClock{}, Log: slog.New(slog.DiscardHandler),
	}
	f.must(host.Start(f.Context()))
	tenant, err := translate.New(&v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: f.tenantNS}}, strings.TrimPrefix(f.lab.Config.Host, "https://"))
	f.must(err)
	httpClient, err := rest.HTTPClientFor(f.lab.Config)
	f.must(err)
	session, err := host.Begin(f.Context(), tenant, syncer.Connection{Config: f.lab.Config, HTTPClient: httpClient}, syncer.Store{}, func() {})
	f.must(err)
	f.Cleanup(session.Stop)
	harness.Eventually(f, "the sync to start", func() error {
		_, err := session.Probe(f.Context())
		return err
	})
	return tenant.HostNamespace(f.tenantNS)
}

func TestANewKindNeedsOnlyADescriptorAndItsRights(t *testing.T) {
	f := in(t, automatic)
	f.host.Add(t, harness.Parse(t, databaseCRD))
	f.tenant.Add(t, harness.Parse(t, databaseCRD))
	f.host.Add(t, harness.Parse(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: databases},
  rules: [{apiGroups: [example.com], resources: [databases], verbs: [get, list, watch, create, patch, delete]}]}`))
	f.host.Add(t, harness.Parse(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: databases},
  roleRef: {kind: ClusterRole, name: databases}, subjects: [{kind: User, name: %q}]}`, syncerUser))
	own := harness.Parse(t, databaseFormat, f.tenantNS, "first")
	harness.Eventually(t, "the CRD", func() error { return f.tenant.Create(t.Context(), own) })
	host := harness.Parse(t, databaseFormat, f.syncInProcess(databases), "first")
	awaitField := func(c *harness.Client, object *unstructured.Unstructured, field, want string) {
		t.Helper()
		harness.Eventually(t, "the "+field, func() error {
			c.Reload(t, object)
			size, _, _ := unstructured.NestedString(object.Object, field, "size")
			return harness.Expect(size == want, object)
		})
	}

	t.Log("the spec goes to the host, and the status comes back")
	f.awaitNew(f.host, host, "")
	f.must(f.tenant.Patch(t.Context(), own, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"size": "large"}}`))))
	awaitField(f.host, host, "spec", "large")
	f.must(f.host.Status().Patch(t.Context(), host, client.RawPatch(types.MergePatchType, []byte(`{"status": {"size": "large"}}`))))
	awaitField(f.tenant, own, "status", "large")
	f.must(harness.Expect(len(own.GetFinalizers()) == 1, own))

	t.Log("the quota refuses a second one until the first is deleted")
	second := harness.Parse(t, databaseFormat, f.tenantNS, "second")
	f.must(f.tenant.Create(t.Context(), second))
	f.awaitEvent("second", "quota of 1 databases")
	f.must(f.tenant.Delete(t.Context(), own))
	f.awaitDeleted(host)
	secondOnHost := harness.Parse(t, databaseFormat, host.GetNamespace(), "second")
	f.awaitNew(f.host, secondOnHost, "")
	f.must(f.tenant.Delete(t.Context(), second))
	f.awaitDeleted(secondOnHost)
}
