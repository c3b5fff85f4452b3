package peerpods

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

// narthex runs a command with no terminal.
func (f *fixture) narthex(args ...string) harness.Outcome {
	f.Helper()
	return harness.Try(f, exec.CommandContext(f.Context(), os.Args[0], append(args, "--kubeconfig="+cluster.Kubeconfig)...))
}

// plant adds a VM with the tags that this cluster, or a copy of it, gives one.
func (f *fixture) plant(cloud *fakeec2.Cloud, key string) {
	system := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
	f.Reload(f, system)
	cloud.Plant(map[string]string{"narthex.dev/cluster": string(system.UID), "narthex.dev/record": key, "Name": "team/" + key})
}

func (f *fixture) awaitUnknown(want int32) {
	f.Helper()
	f.awaitPool(fmt.Sprintf("to have %d unknown VMs", want), func(p *v1alpha1.VMPool) bool { return p.Status.UnknownVMs == want })
}

func (f *fixture) awaitLive(cloud *fakeec2.Cloud, want int) {
	f.Helper()
	harness.Eventually(f, fmt.Sprint(want, " VMs"), func() error { return harness.Expect(len(cloud.Live()) == want, len(cloud.Live())) })
}

func intentOf(podVM *v1alpha1.PodVM) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: "vm-" + string(podVM.UID)}}
}

// To a restored cluster, the VMs that were made after its snapshot have its tags and nothing else.
func TestARestoredClusterKeepsCountsAndReportsTheVMsThatItDoesNotKnow(t *testing.T) {
	f := newFixture(t)
	f.Add(t, &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Handler: "h"})
	known, ungated := f.run("known"), f.run("ungated")
	cloud := f.addCloudPool("limits: {total: 2}")
	f.boot(known)
	gated := f.create("gated")
	replica.Kill()
	f.plant(cloud, "later-1")
	f.plant(cloud, "later-2")
	cloud.Plant(map[string]string{"narthex.dev/cluster": "another", "narthex.dev/record": "theirs"})
	f.must(f.changePool("limits: {total: 3}"))
	podVM := f.request(ungated)

	// Until the cloud has been listed, nobody knows how many slots are free.
	cloud.Behave(fakeec2.Behaviour{Fault: func(action string, form url.Values) fakeec2.Fault {
		return map[bool]fakeec2.Fault{true: fakeec2.FailBefore}[action == "DescribeInstances" && !form.Has("Filter.2.Name")]
	}})
	replica = harness.Depose(f, cluster, serveFlags...)
	f.awaitPhase(podVM, v1alpha1.VMPending, "have not been listed yet")
	f.awaitEvent(gated, "have not been listed yet")
	cloud.Behave(fakeec2.Behaviour{})
	f.awaitPhase(podVM, v1alpha1.VMPending, "limits.total")
	f.awaitPool("to count them", func(p *v1alpha1.VMPool) bool {
		return p.Status.UnknownVMs == 2 && p.Status.Used.VMs == 4 && p.Status.Used.VCPUs == 8 && p.Status.Waiting == 1
	})
	f.awaitMetric(fmt.Sprintf(`narthex_vms_unknown{pool=%q} 2`, f.name))
	f.awaitStatus(0, "warning unknown VMs 2 VMs", "narthex sweep")

	for _, unconfirmed := range []harness.Outcome{f.narthex("sweep"), f.narthex("sweep", "--dry-run")} {
		harness.Contains(t, unconfirmed.Stdout, "team/later-1", "team/later-2", cloud.Live()[1].ID)
		if strings.Count(unconfirmed.Stdout, f.name) != 2 || len(cloud.Live()) != 4 {
			t.Fatalf("%d VMs are left after %+v", len(cloud.Live()), unconfirmed)
		}
	}
	if outcome := f.narthex("sweep", "--yes"); outcome.Status != 0 {
		t.Fatalf("%+v", outcome)
	}
	f.awaitUnknown(0)
	f.awaitPhase(podVM, v1alpha1.VMRunning, "")
	f.awaitRunning(gated)
	if made, peak := cloud.Counts(); made != 5 || peak != 4 || len(cloud.Live()) != 3 {
		t.Errorf("made %d VMs, %d at once, and left %d; one of each is another cluster's", made, peak, len(cloud.Live()))
	}
}

func TestADeletedPoolWaitsForItsUnknownVMs(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1}")
	f.plant(cloud, "unknown")
	f.must(f.Delete(t.Context(), &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}))
	f.awaitPool("to wait", func(p *v1alpha1.VMPool) bool {
		return strings.Contains(fmt.Sprint(p.Status.Conditions), "narthex sweep")
	})
	f.must(harness.Expect(len(cloud.Live()) == 1, cloud.Live()))
	if outcome := f.narthex("sweep", f.name, "--yes"); outcome.Status != 0 || len(cloud.Live()) > 0 {
		t.Errorf("%d VMs are left after %+v", len(cloud.Live()), outcome)
	}
}

func TestAVMThatIsListedOnlyAfterItsPodVMIsGone(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 1}")
	late := failing("RunInstances", fakeec2.FailAfter, -1)
	late.Lag = time.Hour
	cloud.Behave(late)
	podVM := f.request(f.run("p"))
	f.awaitLive(cloud, 1)
	f.must(f.Delete(t.Context(), podVM))
	f.awaitDeleted(podVM)

	// A listing that is cut short deletes nothing.
	for i := range 2 {
		f.plant(cloud, fmt.Sprint("unknown-", i))
	}
	var partial atomic.Int32
	cloud.Behave(fakeec2.Behaviour{PageSize: 2, Fault: func(_ string, form url.Values) fakeec2.Fault {
		if form.Has("NextToken") {
			partial.Add(1)
			return fakeec2.FailBefore
		}
		return fakeec2.None
	}})
	harness.Eventually(t, "partial listings", func() error { return harness.Expect(partial.Load() >= 2, partial.Load()) })
	f.must(harness.Expect(len(cloud.Live()) == 3, len(cloud.Live())))

	cloud.Behave(fakeec2.Behaviour{})
	f.awaitUnknown(2)
	f.awaitLive(cloud, 2)
	if cloud.Live()[0].Tags["narthex.dev/record"] == string(podVM.UID) {
		t.Error("the sweep has deleted another VM than the one that was asked for")
	}
	f.must(harness.Expect(f.narthex("sweep", "--yes").Status == 0, cloud.Live()))
	f.removePool()
	f.awaitDeleted(intentOf(podVM))
}
