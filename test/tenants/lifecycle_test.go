package tenants

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/test/harness"
)

func TestATenantFromRegistrationToDeletion(t *testing.T) {
	f := inNewTenant(t)
	f.configure(`{"spec": {"requiredPolicies": ["missing"], "quota": {"pods": "1"}}}`)
	f.addPod("first", "")
	f.awaitEvent("first", "the host is not ready")
	f.must(f.checkMissing(f.host, &corev1.Pod{}, f.hostNS, "first"))
	f.configure(`{"spec": {"requiredPolicies": null}}`)
	first := f.awaitHostPod("first", running)
	f.addPod("second", "")
	f.awaitEvent("second", "quota of 1 pods")

	f.deleteTenant()
	spec := &f.lab.Object.Spec
	spec.Adopt, spec.Quota, spec.DeletionPolicy = f.lab.Object.Status.Origin, nil, "Delete"
	f.applyTenant()
	f.awaitTenantPod("second", running)
	f.expectIntact(first)

	f.awaitTenant("Syncing")
	f.deleteTenantAfterAFailure()
	f.awaitGone(f.host, first)
	namespace := &corev1.Namespace{ObjectMeta: named("", f.tenantNS)}
	f.tenant.Reload(t, namespace)
	f.must(harness.Expect(len(namespace.Finalizers) == 0, namespace.Finalizers))
}
