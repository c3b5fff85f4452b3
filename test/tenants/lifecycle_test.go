package tenants

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/test/harness"
)

func TestATenantFromRegistrationToDeletion(t *testing.T) {
	f := inNewTenant(t)
	f.configure(`{"spec": {"requiredPolicies": ["missing"], "quota": {"pods": "1"}}}`)
	f.add("first", "")
	f.told("first", "the host is not ready")
	f.must(f.lacks(f.host, &corev1.Pod{}, f.hostSide, "first"))
	f.configure(`{"spec": {"requiredPolicies": null}}`)
	first := f.onHost("first", running)
	f.add("second", "")
	f.told("second", "quota of 1 pods")

	f.deleteTenant()
	spec := &f.lab.Object.Spec
	spec.Adopt, spec.Quota, spec.DeletionPolicy = f.lab.Object.Status.Origin, nil, "Delete"
	f.applyTenant()
	f.seen("second", running)
	f.intact(first)

	f.awaitTenant("Syncing")
	f.deleteTenantAfterAFailure()
	f.awaitGone(f.host, first)
	namespace := &corev1.Namespace{ObjectMeta: named("", f.own)}
	f.tenant.Reload(t, namespace)
	f.must(harness.Expect(len(namespace.Finalizers) == 0, namespace.Finalizers))
}
