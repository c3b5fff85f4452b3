package tenants

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestATenantFromRegistrationToDeletion(t *testing.T) {
	tenant, err := addTenant(t.Context(), 3, automatic.Object.Labels["pool"])
	harness.Must(t, err)
	defer tenant.Stop()
	f := in(t, tenant)
	change := func(patch string) {
		f.must(f.host.Patch(t.Context(), tenant.Object, client.RawPatch("application/merge-patch+json", []byte(patch))))
		harness.Eventually(t, "the change to be taken up", func() error {
			f.host.Reload(t, tenant.Object)
			ready := tenant.Object.Status.Conditions[0]
			return harness.Expect(ready.Status == metav1.ConditionTrue && ready.ObservedGeneration == tenant.Object.Generation, ready)
		})
	}
	remove := func() {
		f.must(f.host.Delete(t.Context(), tenant.Object))
		harness.Eventually(t, "the Tenant to go", func() error { return f.lacks(f.host, &v1alpha1.Tenant{}, "", tenant.Object.Name) })
	}

	change(`{"spec": {"requiredPolicies": ["missing"], "quota": {"pods": "1"}}}`)
	f.add("first", "")
	f.told("first", "the host is not ready")
	f.must(f.lacks(f.host, &corev1.Pod{}, f.hostSide, "first"))
	change(`{"spec": {"requiredPolicies": null}}`)
	first := f.onHost("first", running)
	f.add("second", "")
	f.told("second", "quota of 1 pods")

	remove()
	restored := &v1alpha1.Tenant{
		ObjectMeta: metav1.ObjectMeta{Name: tenant.Object.Name, Labels: tenant.Object.Labels}, Spec: tenant.Object.Spec,
	}
	restored.Spec.Adopt, restored.Spec.Quota, restored.Spec.DeletionPolicy = tenant.Object.Status.Origin, nil, "Delete"
	tenant.Object = restored
	f.must(cluster.Register(t.Context(), tenant))
	f.seen("second", running)
	f.onHost("first", func(p *corev1.Pod) bool { return p.UID == first.UID && !terminating(p) })

	remove()
	f.awaitGone(f.host, first)
}
