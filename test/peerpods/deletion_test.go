package peerpods

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) awaitDeleted(object client.Object) {
	f.Helper()
	harness.Eventually(f, object.GetName()+" to go", func() error {
		err := f.Get(f.Context(), client.ObjectKeyFromObject(object), object)
		return harness.Expect(apierrors.IsNotFound(err), err)
	})
}

// deleteAndAwaitReturn leaves object as it has come back.
func (f *fixture) deleteAndAwaitReturn(object client.Object) {
	f.Helper()
	f.Reload(f, object)
	deleted := object.GetUID()
	f.must(f.Delete(f.Context(), object))
	harness.Eventually(f, fmt.Sprintf("the %T to return", object), func() error {
		err := f.Get(f.Context(), client.ObjectKeyFromObject(object), object)
		return errors.Join(err, harness.Expect(object.GetUID() != deleted, "the deleted one"))
	})
}

// removeByForce deletes an object without waiting for its finalizers.
func (f *fixture) removeByForce(object client.Object) {
	f.Helper()
	f.must(client.IgnoreNotFound(f.Delete(f.Context(), object)))
	f.must(client.IgnoreNotFound(f.Patch(f.Context(), object, f.merge("metadata: {finalizers: null}"))))
}

func TestDeletedObjectsAreRecreated(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1, perNode: 3}")
	first, second := f.run("first"), f.create("second")
	podVM := f.boot(first)
	pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}

	f.deleteAndAwaitReturn(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "narthex-vm-slots"}})
	f.deleteAndAwaitReturn(&nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: f.name}})
	f.deleteAndAwaitReturn(intentOf(podVM))
	userData := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: podVM.UserDataSecret()}}
	f.Reload(t, userData)
	restored := userData.DeepCopy()
	f.deleteAndAwaitReturn(restored)
	if !equality.Semantic.DeepEqual(restored.Data, userData.Data) || len(restored.OwnerReferences) != 1 {
		t.Errorf("the user data came back as %+v", restored)
	}
	f.setCapacity("null", "")
	f.awaitCapacity("node-1", "3")
	for _, object := range []client.Object{pool, podVM} {
		f.must(f.Patch(t.Context(), object, f.merge("metadata: {finalizers: null}")))
		harness.Eventually(t, "the finalizer", func() error {
			object.SetFinalizers(nil)
			f.Reload(t, object)
			return harness.Expect(slices.Contains(object.GetFinalizers(), v1alpha1.VMFinalizer), object.GetFinalizers())
		})
	}
	f.awaitPhase(podVM, v1alpha1.VMRunning, "")
	f.awaitUse(1, 1)

	// The same process goes on granting slots.
	f.must(replica.Ready(t.Context()))
	f.remove(first)
	f.boot(f.awaitRunning(second))
	f.wantOneAtATime(cloud, 2)
}

// The agent answers a lost PodVM by ending the sandbox, and the kubelet's next sandbox asks again.
func TestAVMKeepsItsSlotAfterItsPodVMIsRemovedByForce(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1}")
	pod := f.run("p")
	podVM := f.boot(pod)
	for _, whileDown := range []bool{false, true} {
		cloud.Behave(failing("TerminateInstances", fakeec2.FailBefore, -1))
		if whileDown {
			replica.Kill()
		}
		f.removeByForce(podVM)
		if whileDown {
			replica = harness.Depose(f, cluster, serveFlags...)
		}
		next := f.awaitPhase(f.request(pod), v1alpha1.VMPending, "has not gone yet")
		cloud.Behave(fakeec2.Behaviour{Shutdown: 200 * time.Millisecond})
		podVM = f.awaitPhase(next, v1alpha1.VMRunning, "")
	}
	f.awaitUnknown(0)
	f.wantOneAtATime(cloud, 3)
}

func TestVMsAreNeitherLostNorLeakedWithTheirCRDs(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1}")
	first, second := f.run("first"), f.create("second")
	podVM := f.boot(first)

	// The pool goes by force. Its VM stays, and counts again when the pool is applied again.
	pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}
	f.Reload(t, pool)
	f.must(f.Delete(t.Context(), f.crd("vmpools")))
	f.removeByForce(pool.DeepCopy())
	f.awaitDeleted(f.crd("vmpools"))
	f.must(cluster.Install(t.Context()))
	pool.ObjectMeta = metav1.ObjectMeta{Name: f.name}
	harness.Eventually(t, "the pool", func() error { return f.Create(t.Context(), pool) })
	f.awaitUse(1, 1)
	f.awaitPhase(podVM, v1alpha1.VMRunning, "")

	// The PodVMs go with their CRD, each after its VM.
	f.must(f.Delete(t.Context(), f.crd("podvms")))
	f.awaitDeleted(f.crd("podvms"))
	f.awaitGone(cloud, podVM)
	f.must(cluster.Install(t.Context()))
	f.remove(first)
	podVM = lab.PodVM(f.awaitRunning(second))
	harness.Eventually(t, "the PodVM", func() error { return f.Create(t.Context(), podVM) })
	f.awaitPhase(podVM, v1alpha1.VMRunning, "")
	f.wantOneAtATime(cloud, 2)
}
