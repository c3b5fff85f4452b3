//go:build e2e && linux

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/test/harness"
)

func TestRenderIsAHelmPostRenderer(t *testing.T) {
	harness.Run(t, "helm", "plugin", "install", harness.Root("deploy", "helm-plugin"))
	// Narthex's own chart makes a handy release, and must meet the restricted level.
	policy := write(t, "restricted.yaml", `{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: p}, spec: {match: {namespaceSelector: {}},
  steps: [{uses: runtimeClass, with: {name: kata}}, {uses: podSecurity, with: {level: restricted}}]}}`)
	template := []string{"template", harness.Root("deploy", "chart"), "--post-renderer=narthex", "--post-renderer-args=--policy=" + policy}
	harness.Contains(t, harness.Run(t, "helm", template...), "runtimeClassName: kata", "kind: PodDisruptionBudget",
		"namespace: \"kube-system\"")

	write(t, "restricted.yaml", `{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: p}, spec: {match: {namespaceSelector: {}},
  steps: [{uses: images, with: {allow: [example.com]}}]}}`)
	outcome := harness.Try(t, exec.CommandContext(t.Context(), "helm", template...))
	if outcome.Status == 0 || !strings.Contains(outcome.Stderr, "not from an allowed source") {
		t.Errorf("got %+v", outcome)
	}
}

func TestRenderIsAKustomizeFunction(t *testing.T) {
	built := harness.Run(t, "kustomize", "build", "--enable-alpha-plugins", "--enable-exec", harness.Root("examples", "kustomize"))
	harness.Contains(t, built, "runtimeClassName: kata")
}

func TestTheChartAlertsOnlyAboutThePartsThatRun(t *testing.T) {
	template := []string{"template", harness.Root("deploy", "chart"), "--set=alerts.enabled=true,serviceMonitor.enabled=true"}
	harness.Contains(t, harness.Run(t, "helm", template...), "NarthexDown", "NarthexLockoutCheckStopped", "honorLabels: true")
	without := harness.Run(t, "helm", append(template, "--set=lockout.enabled=false,tenants.enabled=false")...)
	harness.Contains(t, without, "NarthexDown")
	if strings.Contains(without, "narthex_lockout") || strings.Contains(without, "NarthexTenant") {
		t.Error("an alert would fire for a role that is switched off")
	}
}

func TestTheChartTakesATagOfDigits(t *testing.T) {
	for _, test := range []struct{ flag, want string }{
		{"--set=image.tag=0", "0"}, {"--set=image.tag=1.10", "1.10"}, {"--set=image.tag=", "dev"},
		{"--set=image.tag=20261229", "20261229"}, {"--set-json=image.tag=20261229", "20261229"},
	} {
		harness.Contains(t, harness.Run(t, "helm", "template", harness.Root("deploy", "chart"), test.flag), `"localhost/narthex:`+test.want+`"`)
	}
}

func TestTheChartRefusesBadValues(t *testing.T) {
	harness.Run(t, "helm", "lint", "--strict", harness.Root("deploy", "chart"),
		"--set=antiAffinity=required,webhook.clientCAConfigMap=ca,image.pullSecrets={a},alerts.enabled=true,dashboard.enabled=true,agent.enabled=true,agent.pullSecretNamespaces={*,a}")
	for value, part := range map[string]string{
		"replica=3":                   "replica",
		"webhook.timeoutSeconds=31":   "timeoutSeconds",
		"certificate.overlap=soon":    "overlap",
		"secretNamespace=kube-system": "must differ",
		"admission.enabled=false":     "need admission.enabled",
		"roles.syncer.replicas=1":     "syncer",
	} {
		outcome := harness.Try(t, exec.CommandContext(t.Context(), "helm", "template", harness.Root("deploy", "chart"), "--set="+value))
		if outcome.Status == 0 || !strings.Contains(outcome.Stderr, part) {
			t.Errorf("%s: got the status %d and %s", value, outcome.Status, outcome.Stderr)
		}
	}
}
