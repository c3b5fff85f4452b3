package install

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) patchOf(kind types.PatchType, text string) client.Patch {
	f.Helper()
	data, err := yaml.YAMLToJSON([]byte(text))
	f.must(err)
	return client.RawPatch(kind, data)
}

// prunedAt lists the objects in a schema that would drop a field of a newer release.
func prunedAt(path string, schema apiextensionsv1.JSONSchemaProps) (paths []string) {
	switch {
	case schema.Items != nil:
		return prunedAt(path+"[]", *schema.Items.Schema)
	case schema.AdditionalProperties != nil:
		return prunedAt(path+"[]", *schema.AdditionalProperties.Schema)
	case schema.Type == "object" && schema.XPreserveUnknownFields == nil:
		paths = []string{path}
	}
	for name, property := range schema.Properties {
		paths = append(paths, prunedAt(path+"."+name, property)...)
	}
	return paths
}

func TestNoSchemaPrunesANewerField(t *testing.T) {
	f := newFixture(t)
	for _, d := range crds.All {
		stored := harness.Parse(t, "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s}}", d.Name())
		f.Reload(t, stored)
		var crd apiextensionsv1.CustomResourceDefinition
		f.must(runtime.DefaultUnstructuredConverter.FromUnstructured(stored.Object, &crd))
		for _, part := range []string{"spec", "status"} {
			if paths := prunedAt(part, crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties[part]); len(paths) > 0 {
				t.Errorf("%s prunes in %v", d.Name(), paths)
			}
		}
	}
}

const (
	poolWith   = `{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: %s}, spec: {runtimeClassName: %[1]s, %s}}`
	tenantWith = `{apiVersion: narthex.dev/v1alpha1, kind: Tenant, metadata: {name: %s}, spec: {
  kubeconfigSecretRef: {name: none}, network: {serviceCIDR: 10.96.150.0/24}, %s}}`
)

func TestAMisspeltFieldIsRefused(t *testing.T) {
	f := newFixture(t)
	const pool = "limits: {total: 1}, provider: {external: {}}, "
	for _, test := range []struct{ format, members, want string }{
		{poolWith, pool + "mdoe: Observe", "spec.mdoe: unknown field; the known ones are"},
		{poolWith, "limits: {total: 1, perNamespce: 1}, provider: {external: {}}", "spec.limits.perNamespce: unknown field"},
		{poolWith, "limits: {total: 1}, provider: {external: {region: a}}", "spec.provider.external.region: unknown field"},
		{poolWith, pool + "sizing: {instanceTypes: [{name: a, vcpus: 1, memory: 1Gi, gpu: 1}]}", "spec.sizing.instanceTypes[] has an unknown"},
		{tenantWith, "requiredPolices: [a]", "spec.requiredPolices: unknown field"},
		{tenantWith, "isolation: {egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, but: []}}]}]}", "spec.isolation.egress[].to[].ipBlock has an unknown"},
	} {
		var refusal error
		harness.Eventually(t, "a refusal of "+test.members, func() error {
			refusal = f.Create(t.Context(), harness.Parse(t, test.format, f.name, test.members), client.DryRunAll)
			return harness.Expect(refusal != nil, "none")
		})
		harness.Contains(t, refusal.Error(), test.want)
	}
	f.must(f.Create(t.Context(), harness.Parse(t, tenantWith, f.name,
		"quota: {pods: '1'}, isolation: {egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}"), client.DryRunAll))
}

func TestPoolsAndTenantsKeepTheFieldsOfANewerRelease(t *testing.T) {
	f := newFixture(t)
	// A newer release's guards would know the fields.
	for _, plural := range []string{"vmpools", "tenants"} {
		binding := f.own("v1", "ValidatingAdmissionPolicyBinding")
		binding.SetName("narthex-fields-" + plural)
		f.must(f.Delete(t.Context(), binding))
	}
	pool := harness.Parse(t, poolWith, f.name,
		"newer: 1, limits: {total: 1}, provider: {external: {}}, sizing: {instanceTypes: [{name: a, vcpus: 1, memory: 1Gi, newer: 1}]}")
	objects := []*unstructured.Unstructured{pool, harness.Parse(t, tenantWith, f.name, "allow: {newer: 1}")}
	f.must(replica.Terminate(t.Context()))
	for _, object := range objects {
		t.Cleanup(func() { f.awaitGone(object) })
		f.addWhenServed(object)
		f.must(f.Status().Patch(t.Context(), object, f.patchOf(types.MergePatchType, "status: {newer: kept}")))
	}
	f.must(cluster.Install(t.Context()))
	harness.Eventually(t, "the guard", func() error {
		err := f.Patch(t.Context(), pool.DeepCopy(), f.patchOf(types.MergePatchType, "spec: {another: 1}"), client.DryRunAll)
		return harness.Expect(strings.Contains(fmt.Sprint(err), "spec.another: unknown field"), err)
	})
	f.must(f.Patch(t.Context(), pool, f.patchOf(types.MergePatchType, "spec: {limits: {total: 2}}")))

	f.start()
	for _, object := range objects {
		harness.Eventually(t, "the controller of the "+object.GetKind(), func() error {
			f.Reload(t, object)
			return harness.Expect(strings.Contains(fmt.Sprint(object.Object["status"]), "type:Ready"), object.Object["status"])
		})
		harness.Contains(t, fmt.Sprint(object.Object["status"]), "newer:kept")
	}
	harness.Contains(t, f.narthex("status").Stdout,
		"spec.newer is kept, but this build ignores it", "spec.sizing.instanceTypes[0].newer is kept", "spec.allow.newer is kept")
}

func TestAdmissionsOwnWritesKeepTheFieldsOfANewerRelease(t *testing.T) {
	f := newFixture(t)
	f.enforce("sandbox")
	run := func(args ...string) {
		t.Helper()
		outcome := f.narthex(args...)
		f.must(harness.Expect(outcome.Status == 0, outcome))
	}
	run("suspend", f.name, "--for=1h")
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonSuspended)
	policy := f.policy("")
	f.must(f.Status().Patch(t.Context(), policy, f.patchOf(types.JSONPatchType, `[
  {op: add, path: /status/newer, value: a}, {op: add, path: /status/lastGood/newer, value: b},
  {op: add, path: /status/suspensions/0/newer, value: c}, {op: add, path: /status/conditions/0/newer, value: d}]`)))
	run("resume", f.name)
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonActive)
	f.Reload(t, policy)
	harness.Contains(t, fmt.Sprint(policy.Object["status"]), "newer:a", "newer:b", "newer:c", "newer:d", "resumedBy:")

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: certs.SecretName}}
	f.must(f.Patch(t.Context(), secret, f.patchOf(types.MergePatchType, "{metadata: {annotations: {narthex.dev/rotate: now}}, stringData: {newer: e}}")))
	old := string(secret.Data[corev1.TLSCertKey])
	harness.Eventually(t, "a rotation", func() error {
		secret.Data = nil
		f.Reload(t, secret)
		return harness.Expect(string(secret.Data[corev1.TLSCertKey]) != old, "the old certificate")
	})
	if string(secret.Data["newer"]) != "e" {
		t.Error("the rotation dropped a key of the Secret")
	}
}
