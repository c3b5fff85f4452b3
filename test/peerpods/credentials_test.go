package peerpods

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestCredentialsOfAnotherAccountNeitherDeleteNorLeakAVM(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1}")
	first, second := f.run("first"), f.create("second")
	podVM := f.boot(first)
	changes := 0
	useKey := func(key string) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: f.name}}
		f.must(f.Patch(t.Context(), secret, f.merge("stringData: {AWS_ACCESS_KEY_ID: "+key+"}")))
		// A change to the pool has the credentials read at once, and one to the PodVM has its VM checked.
		changes++
		f.must(f.changePool(fmt.Sprint("bootDeadlineSeconds: ", 100+changes)))
		f.awaitPool("to be seen", func(*v1alpha1.VMPool) bool { return true })
		// The last key lets a pending deletion finish, which may come first.
		f.must(client.IgnoreNotFound(f.Patch(t.Context(), podVM, f.merge(fmt.Sprintf("metadata: {annotations: {change: '%d'}}", changes)))))
	}

	useKey(fakeec2.OtherAccountKey)
	f.awaitPhase(podVM, v1alpha1.VMRunning, "another account")
	useKey("rotated")
	harness.Eventually(t, "the VM to be found", func() error {
		podVM.Status = v1alpha1.PodVMStatus{}
		f.Reload(t, podVM)
		return harness.Expect(podVM.Status.Phase == v1alpha1.VMRunning && podVM.Status.Message == "", podVM.Status)
	})

	useKey(fakeec2.OtherAccountKey)
	f.remove(first)
	f.awaitEvent(first, "VMDeleteFailed", "another account")
	f.awaitUse(1, 1)
	useKey("rotated-again")
	f.awaitGone(cloud, podVM)
	f.boot(f.awaitRunning(second))
	f.wantOneAtATime(cloud, 2)
}
