package install

import (
	"errors"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) deleteCRDs(plurals ...string) {
	f.Helper()
	var deleted []client.Object
	for _, plural := range plurals {
		crd := harness.Parse(f, "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s.narthex.dev}}", plural)
		f.must(f.Delete(f.Context(), crd))
		deleted = append(deleted, crd)
	}
	for _, crd := range deleted {
		f.awaitGone(crd)
	}
}

func (f *fixture) awaitMissing(plurals ...string) {
	f.Helper()
	for _, plural := range plurals {
		f.awaitMetrics(fmt.Sprintf(`narthex_crd_served{crd="%s.narthex.dev"} 0`, plural))
		f.awaitStatus(1, "the CRD "+plural+".narthex.dev is missing")
	}
}

// addVMPool makes a pool on a simulated EC2, and returns once it is ready.
func (f *fixture) addVMPool() {
	f.Helper()
	cloud := httptest.NewServer(&fakeec2.Cloud{})
	f.Cleanup(cloud.Close)
	f.must(client.IgnoreAlreadyExists(f.Create(f.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: f.name},
		StringData: map[string]string{"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"},
	})))
	object := harness.Parse(f, `{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: %s}, spec: {
  runtimeClassName: %[1]s, limits: {total: 5}, sizing: {instanceTypes: [{name: m6a.large, vcpus: 2, memory: 8Gi}]},
  provider: {aws: {region: test-1, endpoint: %q, image: ami-1, subnetID: s, consistencySeconds: 1, credentialsSecretRef: {name: %[1]s}}}}}`,
		f.name, cloud.URL)
	f.Cleanup(func() { f.awaitGone(object) })
	f.addWhenServed(object)
	harness.Eventually(f, "the pool to be ready", func() error {
		pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}
		f.Reload(f, pool)
		return harness.Expect(meta.IsStatusConditionTrue(pool.Status.Conditions, v1alpha1.ConditionReady), pool.Status)
	})
}

// runPeerPod takes one pod through the pool's queue to a VM, and deletes it.
func (f *fixture) runPeerPod() {
	f.Helper()
	pod := harness.Pod(f.name, "peer-"+rand.String(5))
	pod.Spec.RuntimeClassName = &f.name
	harness.Eventually(f, "sizing", func() error {
		probe := pod.DeepCopy()
		return errors.Join(f.Create(f.Context(), probe, client.DryRunAll), harness.Expect(len(probe.Spec.SchedulingGates) == 1, probe.Spec))
	})
	f.must(f.Create(f.Context(), pod))
	f.awaitRunning(f.Client, pod)
	record := lab.PodVM(pod)
	f.addWhenServed(record)
	harness.Eventually(f, "the VM", func() error {
		f.Reload(f, record)
		return harness.Expect(record.Status.Phase == v1alpha1.VMRunning, record.Status)
	})
	f.must(f.Delete(f.Context(), pod, client.GracePeriodSeconds(0)))
	f.awaitGone(record)
}

func (f *fixture) awaitRunning(c *harness.Client, pod *corev1.Pod) {
	f.Helper()
	harness.Eventually(f, pod.Name+" to run", func() error {
		c.Reload(f, pod)
		return harness.Expect(pod.Status.Phase == corev1.PodRunning, pod.Status)
	})
}

func (f *fixture) runTenantPod(tenant *lab.Tenant) {
	f.Helper()
	c, pod := harness.NewClient(f, tenant.Config), harness.Pod("default", "synced-"+rand.String(5))
	f.must(c.Create(f.Context(), pod))
	f.awaitRunning(c, pod)
}

func TestAMissingCRDStopsOnlyItsOwnPart(t *testing.T) {
	f, peers := newFixture(t), newFixture(t)
	tenant, err := cluster.StartTenant(t.Context(), 1)
	f.must(err)
	defer tenant.Stop()
	tenant.Object.Spec.DeletionPolicy = "Delete"
	manifest := tenant.Object.DeepCopy()

	t.Log("the replica starts without the CRDs of tenants and peer pods")
	f.deleteCRDs("tenants", "vmpools", "podvms")
	f.restart()
	f.awaitMissing("tenants", "vmpools", "podvms")
	f.enforce("sandbox")
	f.awaitStatus(1, "ok registration", "1 of 1 in force")

	t.Log("they return")
	f.must(cluster.Install(t.Context()))
	peers.addVMPool()
	f.must(cluster.Register(t.Context(), tenant))
	defer func() { f.must(f.Delete(f.ctx(), tenant.Object)); f.awaitGone(tenant.Object) }()
	peers.runPeerPod()
	f.runTenantPod(tenant)

	t.Log("the other parts go on without the CRD of policies, also after a restart")
	f.deleteCRDs("podpolicies")
	f.restart()
	peers.runPeerPod()
	f.runTenantPod(tenant)
	f.must(cluster.Install(t.Context()))
	f.enforce("again")

	t.Log("a new leader's pool waits for the CRD of its records")
	f.deleteCRDs("podvms")
	f.restart()
	f.runTenantPod(tenant)
	f.must(cluster.Install(t.Context()))
	peers.runPeerPod()

	t.Log("the running parts lose their CRDs, and get them back")
	f.deleteCRDs("vmpools") // first, since a pool stays until it can see that it has no records
	f.deleteCRDs("podvms")
	f.runTenantPod(tenant)
	f.deleteCRDs("tenants")
	var left corev1.NamespaceList
	f.must(f.List(t.Context(), &left, client.MatchingLabels{v1alpha1.TenantLabel: manifest.Name}))
	f.must(harness.Expect(len(left.Items) == 1 && left.Items[0].DeletionTimestamp == nil, left.Items))
	f.awaitMissing("tenants", "vmpools", "podvms")
	f.awaitPool("again")
	f.must(cluster.Install(t.Context()))
	peers.addVMPool()
	peers.runPeerPod()
	tenant.Object = manifest
	f.must(cluster.Register(t.Context(), tenant))
	f.runTenantPod(tenant)
	f.awaitMetrics(`narthex_crd_served{crd="vmpools.narthex.dev"} 1`)
	f.awaitStatus(0, "ok install")
}

func TestPoliciesThatGoWithTheirCRDLetNoPodThrough(t *testing.T) {
	f, bystander := newFixture(t), newFixture(t)
	f.enforce("sandbox")
	stop := f.watchForUncheckedPods()
	f.deleteCRDs("podpolicies")
	f.awaitMetrics(`narthex_crd_served{crd="podpolicies.narthex.dev"} 0`, `narthex_policies{state="Lost"} 1`, `narthex_policies{state="Active"} 0`)
	f.awaitStatus(1, "the CRD podpolicies.narthex.dev is missing", "deleted with their CRD")
	f.awaitPool("sandbox")

	// The CRD returns empty, and a new replica has never seen the policy.
	f.must(cluster.Install(t.Context()))
	f.awaitStatus(1, "ok install", "deleted with their CRD")
	f.restart()
	harness.Eventually(t, "the refusal", func() error {
		_, err := f.admittedPool()
		return harness.Expect(err != nil && strings.Contains(err.Error(), "an administrator must apply them again"), err)
	})
	bystander.awaitPool("")
	harness.Eventually(t, "repair to refuse", func() error {
		outcome := f.narthex("repair")
		return harness.Expect(outcome.Status == 1 && strings.Contains(outcome.Stderr, "apply the policies again"), outcome)
	})

	f.enforce("again")
	stop()
	f.awaitStatus(0, "1 of 1 in force")
	f.awaitMetrics(`narthex_policies{state="Lost"} 0`)
	f.must(f.Delete(t.Context(), f.policy("again")))
	f.awaitPool("")
}
