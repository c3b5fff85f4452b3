package peerpods

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) awaitHanging(cloud *fakeec2.Cloud, calls int) {
	f.Helper()
	harness.Eventually(f, fmt.Sprint(calls, " calls to hang"), func() error { return harness.Expect(cloud.Hanging() == calls, cloud.Hanging()) })
}

// No call times out in this test, so whatever waits behind the hung cloud waits forever.
func TestAHungCloudBlocksNoOtherPool(t *testing.T) {
	const vms, podVMWorkers, intentWorkers, sweeps = 80, 32, 4, 1
	hung := newFixture(t)
	replica.Kill()
	replica = harness.Depose(t, cluster, append(slices.Clone(serveFlags), "--cloud-timeout=1h")...)
	t.Cleanup(hung.crash)

	hung.Add(t, &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: hung.name}, Handler: "h"})
	var pods []*corev1.Pod
	for i := range vms {
		pods = append(pods, hung.create(fmt.Sprint("p", i), "nodeName: node-1"))
	}
	hungCloud := hung.addCloudPool(fmt.Sprintf("limits: {total: %d}", vms))
	var running []*v1alpha1.PodVM
	for _, pod := range pods[:intentWorkers] {
		running = append(running, hung.boot(pod))
	}
	defer hungCloud.Hang()()
	for _, pod := range pods[intentWorkers:] {
		hung.request(pod)
	}
	hung.awaitHanging(hungCloud, podVMWorkers+sweeps)
	for _, podVM := range running {
		hung.removeByForce(podVM)
	}
	hung.awaitHanging(hungCloud, podVMWorkers+intentWorkers+sweeps)

	// Another pool becomes ready, and its VMs are created, counted and deleted.
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 2}")
	deleted, forced := f.boot(f.run("deleted")), f.boot(f.run("forced"))
	f.awaitUse(2, 0)
	f.must(f.Delete(t.Context(), deleted))
	f.awaitGone(cloud, deleted)
	f.removeByForce(forced)
	f.awaitLive(cloud, 0)

	// Its sweep goes on, and so does the status of the hung pool.
	f.plant(cloud, "unknown")
	f.awaitUnknown(1)
	f.must(harness.Expect(f.narthex("sweep", f.name, "--yes").Status == 0, cloud.Live()))
	hung.create("waiting")
	hung.awaitUse(vms, 1)

	f.removePool()
	hung.awaitHanging(hungCloud, podVMWorkers+intentWorkers+sweeps)
	// This spares the cleanup from creating the VMs that are still queued.
	f.must(f.DeleteAllOf(t.Context(), &v1alpha1.PodVM{}))
}
