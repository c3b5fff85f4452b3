package tenants

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestPoliciesCanReadTheHostNamespacesAnnotations(t *testing.T) {
	f := in(t, automatic)
	f.runPod("first", "")
	f.patch(f.host, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.hostNS}}, `metadata: {annotations: {approved: "true"}}`)
	f.host.Add(t, harness.Parse(t, `{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: approved}, spec: {
  match: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}},
  steps: [{uses: require, with: {message: not approved, expression: '"approved" in namespaceObject.metadata.annotations'}}]}}`, f.hostNS))
	f.host.AwaitPolicy(t, "approved", v1alpha1.ReasonActive)
	f.runPod("second", "")
}

func TestATenantLearnsWhichOfItsVolumesToRename(t *testing.T) {
	f := in(t, automatic)
	f.addPod("p", `spec: {volumes: [{name: `+marker+`, emptyDir: {}}],
  containers: [{name: app, image: example.com/a, volumeMounts: [{name: `+marker+`, mountPath: /own}]}]}`)
	f.awaitEvent("p", "spec.volumes["+marker+"]: that name is not available")
	f.must(f.tenant.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(f.tenantNS)))
	f.must(f.tenant.DeleteAllOf(t.Context(), &corev1.Event{}, client.InNamespace(f.tenantNS)))
}
