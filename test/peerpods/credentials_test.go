package peerpods

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestCredentialsOfAnotherAccountNeitherEndNorLeakAVM(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1}")
	first, second := f.run("first"), f.create("second")
	record := f.boot(first)
	changes := 0
	useKey := func(key string) {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: f.name}}
		f.must(f.Patch(t.Context(), secret, f.merge("stringData: {AWS_ACCESS_KEY_ID: "+key+"}")))
		// A change to the pool has the credentials read at once, and one to the record has its VM looked at.
		changes++
		f.must(f.changePool(fmt.Sprint("bootDeadlineSeconds: ", 100+changes)))
		f.awaitPool("to be seen", func(*v1alpha1.VMPool) bool { return true })
		f.must(f.Patch(t.Context(), record, f.merge(fmt.Sprintf("metadata: {annotations: {change: '%d'}}", changes))))
	}

	useKey(fakeec2.OtherAccountKey)
	f.awaitPhase(record, v1alpha1.VMRunning, "another account")
	useKey("rotated")
	harness.Eventually(t, "the VM to be found", func() error {
		record.Status = v1alpha1.PodVMStatus{}
		f.Reload(t, record)
		return harness.Expect(record.Status.Phase == v1alpha1.VMRunning && record.Status.Message == "", record.Status)
	})

	useKey(fakeec2.OtherAccountKey)
	f.remove(first)
	f.awaitEvent(first, "VMDeleteFailed", "another account")
	f.awaitUse(1, 1)
	useKey("rotated-again")
	f.awaitGone(cloud, record)
	f.boot(f.awaitRunning(second))
	f.wantOneAtATime(cloud, 2)
}
