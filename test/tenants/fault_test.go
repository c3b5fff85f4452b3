package tenants

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) pods(c client.Client, namespace string) []corev1.Pod {
	f.Helper()
	var pods corev1.PodList
	f.must(c.List(f.Context(), &pods, client.InNamespace(namespace)))
	return pods.Items
}

func TestKillsLoseAndDoubleNoPod(t *testing.T) {
	f, random := in(t, automatic), rand.New(rand.NewPCG(1, 2)) //nolint:gosec // it must be repeatable
	wanted, firstCopy := map[string]types.UID{}, map[types.UID]types.UID{}
	look := func() map[string]types.UID {
		copies := map[string]types.UID{}
		for _, pod := range f.pods(f.host, f.hostSide) {
			source := translate.SourceUID(&pod)
			firstCopy[source], copies[pod.Name] = cmp.Or(firstCopy[source], pod.UID), source
			if firstCopy[source] != pod.UID {
				t.Errorf("%s was made twice", pod.Name)
			}
		}
		return copies
	}
	for round := range 8 {
		// Each kill finds a leader at work.
		first := f.add(fmt.Sprint("first-", round), "")
		wanted[f.onHost(first.Name, exists).Name] = first.UID
		for range 1 + random.IntN(20) {
			name := fmt.Sprint("pod-", random.IntN(15))
			if wanted[name] == "" {
				wanted[name] = f.add(name, "").UID
				continue
			}
			f.must(f.tenant.Delete(t.Context(), harness.Pod(f.own, name), atOnce))
			delete(wanted, name)
		}
		f.outage(func() { look() })
	}
	for name, uid := range wanted {
		f.seen(name, func(p *corev1.Pod) bool { return p.UID == uid && running(p) && !terminating(p) })
	}
	harness.Eventually(t, "the two sides to agree", func() error { return harness.Expect(maps.Equal(look(), wanted), look()) })
	harness.Eventually(t, "only their tokens to be left", func() error {
		var tokens corev1.SecretList
		return cmp.Or(f.host.List(t.Context(), &tokens, client.InNamespace(f.hostSide)),
			harness.Expect(len(tokens.Items) == len(wanted), len(tokens.Items)))
	})
}

func TestANewLeaderRewritesNoPod(t *testing.T) {
	f := in(t, automatic)
	f.add("web", `metadata: {labels: {app: web}, annotations: {note: mine}}`)
	versions := func() [2]string {
		return [2]string{f.seen("web", running).ResourceVersion, f.onHost("web", running).ResourceVersion}
	}
	before := versions()
	f.outage(func() {})
	f.add("later", "")
	f.seen("later", running)
	f.must(harness.Expect(versions() == before, versions()))
}

func TestAStalledTenantLosesNothingAndDelaysNobody(t *testing.T) {
	f, other := in(t, manual), in(t, automatic)
	_, host := f.run("web", "")
	manual.APIServer.Signal(syscall.SIGSTOP)
	defer manual.APIServer.Signal(syscall.SIGCONT)
	f.outage(func() {})
	other.add("web", "")
	other.seen("web", running)
	harness.Eventually(t, "the Tenant's status", func() error {
		tenant := &v1alpha1.Tenant{}
		f.must(f.host.Get(t.Context(), client.ObjectKeyFromObject(manual.Object), tenant))
		ready := meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionReady)
		return harness.Expect(ready.Reason == "Unreachable", tenant.Status)
	})
	status := harness.Try(t, exec.CommandContext(t.Context(), os.Args[0], "status", "--kubeconfig="+cluster.Kubeconfig)).Stdout
	harness.Contains(t, strings.Join(strings.Fields(status), " "), "ok tenants", "ok tenant tenant-1 syncing",
		"warning tenant tenant-2 Unreachable")
	f.report(host, func(p *corev1.Pod) { p.Status.ContainerStatuses[0].RestartCount = 1 })
	manual.APIServer.Signal(syscall.SIGCONT)
	f.seen("web", func(p *corev1.Pod) bool { return p.Status.ContainerStatuses[0].RestartCount == 1 })
	f.onHost("web", func(p *corev1.Pod) bool { return p.UID == host.UID && !terminating(p) })
}

// The flood is all there when the leader starts, so a single queue would put the other tenant's pod behind it.
func TestAFloodDelaysOnlyItsOwnTenant(t *testing.T) {
	const flood = 300
	f, other := in(t, automatic), in(t, manual)
	other.run("first", "")
	f.outage(func() {
		for i := range flood {
			f.add(fmt.Sprint("flood-", i), `spec: {nodeSelector: {kubernetes.io/os: none}}`)
		}
	})
	harness.Eventually(t, "the flood to begin", func() error { return harness.Expect(len(f.pods(f.host, f.hostSide)) > 0, "no pod") })
	other.add("web", "")
	other.onHost("web", exists)
	if ahead := len(f.pods(f.host, f.hostSide)); ahead == flood {
		t.Error("the pod came after all of the flood")
	}
	f.must(f.tenant.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(f.own)))
	harness.Eventually(t, "the flood to end", func() error { return harness.Expect(len(f.pods(f.host, f.hostSide)) == 0, "some pods") })
}

func TestAtRestOnlyLeasesAreWritten(t *testing.T) {
	f := in(t, automatic)
	f.write(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
	f.write(`{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {a: b}}`)
	f.add("web", `{metadata: {labels: {app: web}}, spec: {volumes: [{name: v, configMap: {name: web}}]}}`)
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: f.seen("web", running).Spec.NodeName},
	}
	writes := func() map[string]float64 {
		all := harness.Writes(t, cluster)
		delete(all, "nodes") // the tests' own heartbeat
		for resource, count := range harness.Writes(t, automatic.Cluster) {
			all[resource] += count
		}
		delete(all, "leases")
		return all
	}
	awaitRenewal := func() {
		last := lease.ResourceVersion
		harness.Eventually(t, "a heartbeat", func() error {
			return cmp.Or(f.tenant.Get(t.Context(), client.ObjectKeyFromObject(lease), lease),
				harness.Expect(lease.ResourceVersion != last, last))
		})
	}
	awaitRenewal()
	awaitRenewal()
	harness.Eventually(t, "a whole interval without another write", func() error {
		before := writes()
		awaitRenewal()
		return harness.Expect(before["pods"] > 0 && maps.Equal(before, writes()), [2]map[string]float64{before, writes()})
	})
}
