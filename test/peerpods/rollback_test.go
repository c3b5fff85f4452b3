package peerpods

import (
	"errors"
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) crd(plural string) *unstructured.Unstructured {
	return harness.Parse(f, "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.narthex.dev}}", plural)
}

// addNewerField gives a kind's spec and status a field that this build does not know.
func (f *fixture) addNewerField(plural string) {
	const add = `{"op":"add","path":"/spec/versions/0/schema/openAPIV3Schema/properties/%s/properties/newer","value":{"type":"string"}}`
	f.must(f.Patch(f.Context(), f.crd(plural), client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, "["+add+","+add+"]", "spec", "status"))))
}

func (f *fixture) wantNewerField(object *unstructured.Unstructured) {
	f.Helper()
	f.Reload(f, object)
	for _, part := range []string{"spec", "status"} {
		if value, _, _ := unstructured.NestedString(object.Object, part, "newer"); value != "kept" {
			f.Errorf("the %s has lost %s.newer", object.GetKind(), part)
		}
	}
}

func TestFieldsOfANewerReleaseSurviveEveryWrite(t *testing.T) {
	const other = "example.com/observer"
	f := newFixture(t)
	f.addNewerField("vmpools")
	f.addNewerField("podvms")
	// This build's guard against misspelt fields would refuse the new one.
	f.must(f.Delete(t.Context(), harness.Parse(t,
		"{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: narthex-fields-vmpools}}")))
	defer func() { f.must(cluster.Install(t.Context())) }()
	cloud := f.addCloudPool("limits: {total: 1}")
	pod := f.run("p")
	pool := harness.Parse(t, "{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: %s}}", f.name)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(lab.PodVM(pod))
	f.must(errors.Join(err, unstructured.SetNestedField(fields, "kept", "spec", "newer")))
	podVM := &unstructured.Unstructured{Object: fields}
	podVM.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.PodVMKind))
	podVM.SetFinalizers([]string{other})

	// The pool loses Narthex's finalizer here, so that Narthex both adds and removes the finalizer of each object.
	replica.Kill()
	strict := client.FieldValidation("Strict")
	harness.Eventually(t, "the pool's new field", func() error {
		return f.Patch(t.Context(), pool, f.merge("{metadata: {finalizers: ["+other+"]}, spec: {newer: kept}}"), strict)
	})
	harness.Eventually(t, "the PodVM's new field", func() error { return f.Create(t.Context(), podVM, strict) })
	for _, object := range []client.Object{pool, podVM} {
		f.must(f.Status().Patch(t.Context(), object, f.merge("status: {newer: kept}")))
	}
	replica = harness.Depose(f, cluster, serveFlags...)
	f.awaitPhase(&v1alpha1.PodVM{ObjectMeta: metav1.ObjectMeta{Name: podVM.GetName()}}, v1alpha1.VMRunning, "")
	f.remove(pod)
	f.must(f.Delete(t.Context(), pool))
	for _, object := range []*unstructured.Unstructured{podVM, pool} {
		harness.Eventually(t, "Narthex to let go", func() error {
			f.Reload(t, object)
			return harness.Expect(len(object.GetFinalizers()) == 1, object.Object)
		})
		f.wantNewerField(object)
		f.removeByForce(object)
	}
	f.wantOneAtATime(cloud, 1)
}
