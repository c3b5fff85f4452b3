package peerpods

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestUninstallDeletesNoVMWithoutConfirmation(t *testing.T) {
	f := newFixture(t)
	cloud := f.addCloudPool("limits: {total: 2}")
	podVM := f.boot(f.run("p"))
	refused := func(outcome harness.Outcome, stdout, stderr string) {
		t.Helper()
		harness.Contains(t, outcome.Stdout, stdout)
		harness.Contains(t, outcome.Stderr, stderr)
		f.awaitPool("to be in service", func(p *v1alpha1.VMPool) bool { return p.DeletionTimestamp == nil })
		if outcome.Status != 1 || cloud.Live()[0].ID != podVM.Status.InstanceID {
			t.Fatalf("%+v has left %+v", outcome, cloud.Live())
		}
	}
	refused(f.narthex("uninstall"), podVM.Status.InstanceID+"  "+f.name+"/p", "pass --yes")
	f.plant(cloud, "of-a-copy")
	refused(f.narthex("uninstall", "--yes"), "team/of-a-copy", "narthex sweep")

	replica.Kill()
	defer func() {
		f.must(cluster.Install(t.Context()))
		replica = harness.Depose(f, cluster, serveFlags...)
	}()
	outcome := f.narthex("uninstall", "--yes", "--keep-unknown-vms")
	if left := cloud.Live(); outcome.Status != 0 || len(left) != 1 || left[0].Tags["narthex.dev/record"] != "of-a-copy" {
		t.Fatalf("%+v has left %+v", outcome, left)
	}
	leases, err := cluster.Client.CoordinationV1().Leases("narthex-secrets").List(t.Context(), metav1.ListOptions{})
	f.must(err)
	f.must(harness.Expect(len(leases.Items) == 0, leases.Items))
	f.awaitGone(cloud, podVM)
	f.awaitDeleted(intentOf(podVM))
}
