//go:build e2e && linux

package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

// defaultPods is how many pods the chart's roles have by default: one for reports, and two for each of the others.
const defaultPods = 9

func (in install) podsOf(t *testing.T, role operator.Role) []corev1.Pod {
	t.Helper()
	return slices.DeleteFunc(in.ownPods(t), func(pod corev1.Pod) bool { return pod.Labels[operator.RoleLabel] != string(role) })
}

// awaitTermination waits until the container of each of a role's pods has ended once, for the given reason.
func (in install) awaitTermination(t *testing.T, role operator.Role, reason string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprint("the pods of ", role, " to end with ", reason), func() error {
		pods := in.podsOf(t, role)
		for _, pod := range pods {
			if !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
				return c.LastTerminationState.Terminated != nil && c.LastTerminationState.Terminated.Reason == reason
			}) {
				return fmt.Errorf("%s has %+v", pod.Name, pod.Status.ContainerStatuses)
			}
		}
		return harness.Expect(len(pods) > 0, "no pod")
	})
}

func killRole(t *testing.T, role operator.Role) {
	t.Helper()
	for _, pid := range processes("serve") {
		process, err := procfs.NewProc(pid)
		harness.Must(t, err)
		if args, _ := process.CmdLine(); slices.Contains(args, "--role="+string(role)) {
			harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
}

func (in install) breakOtherRoles(t *testing.T) {
	others := slices.DeleteFunc(operator.Roles(), func(role operator.Role) bool { return role == operator.Admission })
	underLoad(t, in.Client, func() {
		for _, role := range others {
			killRole(t, role)
		}
		for _, role := range others {
			in.awaitTermination(t, role, "Error")
		}

		// A rollout would keep the old pods, since the new ones never become ready.
		helm(t, "upgrade", "--set=roles.tenants.replicas=0,roles.tenants.resources.requests.memory=12Mi,roles.tenants.resources.limits.memory=12Mi")
		harness.Eventually(t, "the old pods to go", func() error { return harness.Expect(len(in.podsOf(t, operator.Tenants)) == 0, "some") })
		helm(t, "upgrade", "--set=roles.tenants.resources.requests.memory=12Mi,roles.tenants.resources.limits.memory=12Mi")
		in.awaitTermination(t, operator.Tenants, "OOMKilled")
		harness.Eventually(t, "status to name the role", func() error {
			status := harness.Try(t, exec.CommandContext(t.Context(), "narthex", "status"))
			return harness.Expect(status.Status == 1 && strings.Contains(strings.Join(strings.Fields(status.Stdout), " "), "failed role tenants"), status)
		})

		helm(t, "upgrade", "--wait")
		in.awaitHealthy(t)
	})
	for _, pod := range in.podsOf(t, operator.Admission) {
		if restarts := pod.Status.ContainerStatuses[0].RestartCount; restarts > 0 {
			t.Errorf("%s restarted %d times", pod.Name, restarts)
		}
	}
}

// applyServerSide does what a GitOps tool does to a running install. Narthex's own fields must neither conflict nor be reset.
func (in install) applyServerSide(t *testing.T) {
	manifest := write(t, "manifest.yaml", harness.Run(t, "helm", "get", "manifest", "narthex"))
	underLoad(t, in.Client, func() {
		harness.Run(t, "kubectl", "apply", "--server-side", "--field-manager=helm", "-f", manifest)
		harness.Run(t, "kubectl", "diff", "--server-side", "--field-manager=another-tool", "-f", manifest)
	})
}

func TestEachRoleCanBeSwitchedOff(t *testing.T) {
	for values, want := range map[string]string{
		"logLevel=info":              "narthex narthex-peer-pods narthex-reports narthex-tenant-proxy narthex-tenants",
		"tenants.proxyEnabled=false": "narthex narthex-peer-pods narthex-reports narthex-tenants",
		"tenants.enabled=false":      "narthex narthex-peer-pods narthex-reports",
		"peerPods.enabled=false":     "narthex narthex-reports narthex-tenant-proxy narthex-tenants",
		"lockout.enabled=false":      "narthex narthex-peer-pods narthex-tenant-proxy narthex-tenants",

		"admission.enabled=false,tenants.enabled=false,peerPods.enabled=false": "narthex-reports",
	} {
		names := map[string][]string{}
		for _, object := range renderChart(t, "--set="+values) {
			kind := object.GetObjectKind().GroupVersionKind().Kind
			names[kind] = append(names[kind], object.GetName())
		}
		for _, kind := range []string{"Deployment", "ServiceAccount"} {
			if got := slices.Sorted(slices.Values(names[kind])); !slices.Equal(got, strings.Fields(want)) {
				t.Errorf("%s: got the %ss %q, want %q", values, kind, got, want)
			}
		}
		if hasWebhooks := len(names["ValidatingWebhookConfiguration"]) > 0; hasWebhooks != slices.Contains(names["Deployment"], "narthex") {
			t.Errorf("%s: the webhook configurations do not follow the admission role", values)
		}
	}
}

func TestOnlyThePeerPodsRoleGetsACloudsIdentity(t *testing.T) {
	var got []string
	for _, object := range renderChart(t, "--set=serviceAccountAnnotations.role=the-identity",
		"--set=roles.peer-pods.env[0].name=ROLE,roles.peer-pods.env[0].value=the-identity") {
		if strings.Contains(fmt.Sprint(object), "the-identity") {
			got = append(got, object.GetObjectKind().GroupVersionKind().Kind+" "+object.GetName())
		}
	}
	slices.Sort(got)
	if want := []string{"Deployment narthex-peer-pods", "ServiceAccount narthex-peer-pods"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func renderChart(t *testing.T, args ...string) (objects []client.Object) {
	t.Helper()
	text := harness.Run(t, "helm", append([]string{"template", "narthex", harness.Root("deploy", "chart")}, args...)...)
	for document := range strings.SplitSeq(text, "\n---\n") {
		if strings.Contains(document, "\nkind: ") {
			objects = append(objects, harness.Parse(t, "%s", document))
		}
	}
	return objects
}
