package tenants

import (
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

// addHungTenants adds Tenants whose API server accepts connections and never answers. Their names sort before all others.
func (f *fixture) addHungTenants(count int) {
	f.Helper()
	listener, err := new(net.ListenConfig).Listen(f.Context(), "tcp", "127.0.0.1:0")
	f.must(err)
	secret := &corev1.Secret{ObjectMeta: named("narthex-secrets", "hung"), StringData: map[string]string{
		"kubeconfig": fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {server: "https://%s"}}], users: [{name: u, user: {token: t}}]}`, listener.Addr()),
	}}
	f.must(f.host.Create(f.Context(), secret))
	hung := client.MatchingLabels{"hung": "true"}
	for i := range count {
		f.must(f.host.Create(f.Context(), &v1alpha1.Tenant{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("hung-", i), Labels: hung},
			Spec:       v1alpha1.TenantSpec{KubeconfigSecretRef: v1alpha1.SecretRef{Name: secret.Name}},
		}))
	}
	f.Cleanup(func() {
		defer listener.Close()
		ctx := context.WithoutCancel(f.Context())
		f.must(f.host.DeleteAllOf(ctx, &v1alpha1.Tenant{}, hung))
		f.must(f.host.Delete(ctx, secret))
		harness.Eventually(f, "the hung Tenants to go", func() error {
			var left v1alpha1.TenantList
			f.must(f.host.List(ctx, &left, hung))
			return harness.Expect(len(left.Items) == 0, len(left.Items))
		})
	})
}

// awaitEvenShares waits until the Tenants are spread evenly over that many replicas, and no other replica has a Lease.
func (f *fixture) awaitEvenShares(replicas int) {
	f.Helper()
	harness.Eventually(f, fmt.Sprint("even shares on ", replicas, " replicas"), func() error {
		var tenants v1alpha1.TenantList
		f.must(f.host.List(f.Context(), &tenants))
		leases, err := cluster.Client.CoordinationV1().Leases("narthex-secrets").List(f.Context(), metav1.ListOptions{})
		f.must(err)
		shares, owned := map[string]int{}, 0
		for _, tenant := range tenants.Items {
			shares[tenant.Status.Replica]++
		}
		for _, lease := range leases.Items {
			if shares[lease.Name] <= (len(tenants.Items)+replicas-1)/replicas {
				owned += shares[lease.Name]
			}
		}
		return harness.Expect(len(leases.Items) == replicas && owned == len(tenants.Items), shares)
	})
}

// awaitOwner waits until owner syncs the fixture's tenant, and checks that the others have no metric of it.
func (f *fixture) awaitOwner(owner *lab.Replica, others ...*lab.Replica) {
	f.Helper()
	name := f.lab.Object.Name
	harness.Eventually(f, "the owner to sync "+name, func() error {
		ready := fmt.Sprintf("narthex_tenant_ready{tenant=%q} 1", name)
		return harness.Expect(strings.Contains(harness.Metrics(f, owner), ready), "no "+ready)
	})
	for _, other := range others {
		for line := range strings.Lines(harness.Metrics(f, other)) {
			if strings.Contains(line, fmt.Sprintf("tenant=%q", name)) || strings.Contains(line, fmt.Sprintf("name=%q", "tenant-"+name)) {
				f.Errorf("a replica that does not own the tenant reports %s", line)
			}
		}
	}
}

// There are more hung tenants than workers, and none may hold up the tenant that runs pods. The long form is BenchmarkShards.
func TestTenantsMoveWhenAReplicaJoinsRestartsAndStops(t *testing.T) {
	f := in(t, automatic)
	f.addHungTenants(40)
	var pods []*corev1.Pod
	runPod := func(name string) {
		t.Helper()
		f.addPod(name, "")
		f.awaitTenantPod(name, running)
		pods = append(pods, f.awaitHostPod(name, running))
	}
	join := func() *lab.Replica {
		joined, err := cluster.ServeRole(t.Context(), operator.Tenants, "--pod-uid=second", "--proxy-advertise-address="+replica.ProxyAddress)
		f.must(err)
		t.Cleanup(joined.Kill)
		return joined
	}
	f.awaitEvenShares(1)
	runPod("alone")

	second := join()
	f.awaitEvenShares(2)
	f.awaitOwner(second, replica)
	runPod("joined")

	second.Kill()
	second = join()
	f.awaitOwner(second, replica)
	f.awaitEvenShares(2)
	runPod("restarted")

	f.must(second.Terminate(t.Context()))
	f.awaitEvenShares(1)
	f.awaitOwner(replica)
	runPod("stopped")

	for _, pod := range pods {
		f.awaitHostPod(pod.Name, func(now *corev1.Pod) bool { return now.UID == pod.UID && !terminating(now) })
	}
}

func TestTheTenantsRoleWritesNoOtherLease(t *testing.T) {
	config, err := cluster.ConfigFor(operator.DefaultInstall().User(operator.Tenants))
	harness.Must(t, err)
	role := harness.NewClient(t, config)
	for _, name := range []string{"kube-scheduler", "narthex", "narthex-peer-pods"} {
		lease := harness.Parse(t, `{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: kube-system, name: %s}}`, name)
		errs := []error{
			role.Create(t.Context(), lease, client.DryRunAll),
			role.Update(t.Context(), lease, client.DryRunAll),
			role.Delete(t.Context(), lease, client.DryRunAll),
		}
		if slices.ContainsFunc(errs, func(err error) bool { return !apierrors.IsForbidden(err) }) {
			t.Errorf("%s: got %v", name, errs)
		}
	}
}

// deleteTenantAfterAFailure is deleteTenant, but the host refuses the first attempts to delete the tenant's namespace.
func (f *fixture) deleteTenantAfterAFailure() {
	f.Helper()
	const refusal = "the test protects this namespace"
	f.must(f.host.Create(f.Context(), harness.Parse(f, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
  metadata: {name: protect}, spec: {validations: [{expression: "false", message: %s}], matchConstraints: {resourceRules: [
    {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [namespaces], resourceNames: [%s]}]}}}`, refusal, f.hostNS)))
	binding := harness.Parse(f, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding,
  metadata: {name: protect}, spec: {policyName: protect, validationActions: [Deny]}}`)
	f.must(f.host.Create(f.Context(), binding))
	harness.Eventually(f, "the namespace to be protected", func() error {
		err := f.host.Delete(f.Context(), &corev1.Namespace{ObjectMeta: named("", f.hostNS)}, client.DryRunAll)
		return harness.Expect(err != nil, "no refusal")
	})
	f.must(f.host.Delete(f.Context(), f.lab.Object))
	harness.Eventually(f, "an attempt to fail", func() error {
		log, err := os.ReadFile(replica.Log)
		f.must(err)
		return harness.Expect(strings.Contains(string(log), refusal), "no refusal in the log")
	})
	f.must(f.host.Delete(f.Context(), binding))
	harness.Eventually(f, "the Tenant to go", func() error { return f.checkMissing(f.host, &v1alpha1.Tenant{}, "", f.lab.Object.Name) })
}
