package integration

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/seal"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestCheckOnALiveCluster(t *testing.T) {
	f := newFixture(t)
	deployment := &appsv1.Deployment{}
	f.Add(t, harness.Parse(t,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: %s, name: guard}, spec: {selector: {matchLabels: {app: guard}},
  template: {metadata: {labels: {app: guard}}, spec: {nodeSelector: {kubernetes.io/hostname: node-1}, containers: [{name: c, image: "i:1"}]}}}}`, f.name))
	f.Add(t, harness.Parse(t, "{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: guard}, spec: {selector: {app: guard}, ports: [{port: 443}]}}", f.name))
	harness.Eventually(t, "the guard's pod", func() error {
		return errors.Join(f.Get(t.Context(), client.ObjectKey{Namespace: f.name, Name: "guard"}, deployment),
			harness.Expect(deployment.Status.ReadyReplicas == 1, deployment.Status))
	})
	configuration := func(conditions string) string {
		return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: %s}, webhooks: [{name: guard.example.com,
  sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: %[1]s, name: guard}}, namespaceSelector: {matchLabels: {test: %[1]s}},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}], matchConditions: [%s]}]}`, f.name, conditions)
	}
	change := func(status int, content string) string {
		file := filepath.Join(t.TempDir(), "change.yaml")
		f.must(os.WriteFile(file, []byte(content), 0o600))
		return narthexExits(t, status, "check", "--live", "-f", file)
	}

	narthexExits(t, 0, "check")
	harness.Contains(t, change(1, configuration("")), "waits for itself", "change.yaml:1")
	f.Add(t, harness.Parse(t, "%s", configuration("")))
	narthexExits(t, 1, "check")
	narthexExits(t, 1, "check", "--lose", "node-1")
	narthexExits(t, 0, "check", "--lose", "zone=zone-b")
	harness.Contains(t, narthexExits(t, 2, "check", "--lose", "node-9"), `no node "node-9"`)

	expression, err := seal.Workload{Kind: "Deployment", Namespace: f.name, Name: "guard", Template: deployment.Spec.Template}.Seal()
	f.must(err)
	sealed := configuration(fmt.Sprintf("{name: seal, expression: %q}", expression))
	change(0, sealed)
	change(1, strings.Replace(sealed, "i:1", "i:0", 1))

	harness.Contains(t, narthexExits(t, 3, "check", "--as", "nobody"), "Could not list services")
}

func TestCheckPagesThroughAPolicysParameters(t *testing.T) {
	f := newFixture(t)
	const pastOnePage = 501
	for i := range pastOnePage {
		f.must(f.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: f.name, Name: fmt.Sprintf("s-%03d", i)}}))
	}
	policy := func(secret string) string {
		file := filepath.Join(t.TempDir(), "policy.yaml")
		f.must(os.WriteFile(file,
			fmt.Appendf(nil, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p},
  spec: {paramKind: {apiVersion: v1, kind: Secret}, matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [nodes]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b}, spec: {policyName: p, paramRef: {namespace: %s, name: %s}}}`, f.name, secret), 0o600))
		return file
	}
	narthexExits(t, 0, "check", "--live", "-f", policy("s-500"))
	harness.Contains(t, narthexExits(t, 1, "check", "--live", "-f", policy("s-501")), "does not exist")
}

func TestServeNoticesALoop(t *testing.T) {
	f := newFixture(t)
	awaitVerdict := func(verdict string) (metrics string) {
		harness.Eventually(t, verdict, func() error {
			metrics = fetch(t, http.DefaultClient, http.MethodGet, "http://"+replica.MetricsAddress+"/metrics", "")
			return harness.Expect(strings.Contains(metrics, `narthex_lockout_verdict{verdict="`+verdict+`"} 1`), "another verdict")
		})
		return metrics
	}
	f.restartNarthex("--check-interval=200ms")
	awaitVerdict("recovers")
	orphan := harness.OnNewPods(f.name,
		registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: f.name, Name: "gone"}})
	orphan.Rules[0].Resources = []string{"nodes"}
	f.Add(t, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.name}, Webhooks: []registrationv1.MutatingWebhook{orphan},
	})
	metrics := awaitVerdict("locks")
	harness.Eventually(t, "the event", func() error {
		var events corev1.EventList
		err := f.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": f.name, "reason": "ClusterLocks"})
		return errors.Join(err, harness.Expect(len(events.Items) > 0, "none"))
	})
	alerts, err := os.ReadFile(harness.Root("deploy", "chart", "files", "alerts.yaml"))
	f.must(err)
	harness.Contains(t, metrics, regexp.MustCompile(`narthex_lockout_\w+`).FindAllString(string(alerts), -1)...)
}

func TestServeKeepsTheSealsOfOtherWorkloads(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	condition := seal.Owner("DaemonSet net/net").Condition("true")
	// edit reports whether every entry for new pods had the seal.
	edit := func(conditions ...registrationv1.MatchCondition) (had bool) {
		f.must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "narthex"}}
			f.Reload(t, configuration)
			had = true
			for i, w := range configuration.Webhooks {
				if strings.HasPrefix(w.Name, "create-") {
					had = had && slices.Contains(w.MatchConditions, condition)
					configuration.Webhooks[i].MatchConditions = conditions
				}
			}
			return f.Update(t.Context(), configuration)
		}))
		return had
	}
	edit(condition)
	newFixture(t).enforce(pinStep)
	if !edit() {
		t.Error("the seal was dropped when the policies changed")
	}
}
