package integration

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/cli"
	"github.com/narthex-dev/narthex/test/harness"
	"github.com/narthex-dev/narthex/test/seeded"
)

// Each team has a namespace, a Deployment and a Service of its name.
var teams = []string{"red", "green", "blue"}

type generatedWebhook struct {
	kind, team, members, condition string
}

func generateWebhook(t *rapid.T) generatedWebhook {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
	w := generatedWebhook{kind: pick("Mutating", "Validating"), team: pick(teams...)}
	other := pick(teams...)
	selector := func(key string) string {
		return pick("{}",
			fmt.Sprintf("{matchExpressions: [{key: %s, operator: NotIn, values: [%s]}]}", key, w.team),
			fmt.Sprintf("{matchExpressions: [{key: %s, operator: NotIn, values: [%s, %s]}]}", key, w.team, other),
			fmt.Sprintf("{matchExpressions: [{key: %s, operator: Exists}]}", key),
			fmt.Sprintf("{matchLabels: {%s: %s}}", key, other))
	}
	operation, resource, _ := strings.Cut(pick("CREATE pods", "* pods", "CREATE pods/*", "CREATE pods/binding", "UPDATE pods/status",
		"CREATE serviceaccounts/token",
		"CREATE nodes", "UPDATE leases", "CREATE endpointslices", "CREATE *", "CREATE */*", "DELETE services"), " ")
	w.members = fmt.Sprintf(`failurePolicy: %s, timeoutSeconds: 1, namespaceSelector: %s, objectSelector: %s, clientConfig: {service: {namespace: %s, name: %[4]s}},
  rules: [{operations: [%q], resources: [%q], apiGroups: ["*"], apiVersions: ["*"], scope: %q}]`,
		pick("Fail", "Fail", "Fail", "Ignore"), selector("team"), selector("app"), w.team, operation, resource, pick("*",
			"*", "Namespaced", "Cluster"))
	w.condition = pick("true", "true", fmt.Sprintf(`request.?namespace.orValue("") != %q`, other),
		fmt.Sprintf(`object.metadata.labels.app != %q`, w.team))
	return w
}

func configurationOf(kind string, webhooks []generatedWebhook, moreConditions string, more ...string) string {
	for i, w := range webhooks {
		if w.kind == kind {
			more = append(more, fmt.Sprintf("{name: w%d.example.com, sideEffects: None, admissionReviewVersions: [v1], %s, matchConditions: [{name: a, expression: %q}, %s]}", i, w.members, w.condition, moreConditions))
		}
	}
	return fmt.Sprintf("{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: generated}, webhooks: [%s]}", kind, strings.Join(more, ", "))
}

// oracle runs a recovery on the real API server, with dry runs. The lab reaches no
// Service, so every registered webhook is dead. One that is up is left unregistered.
type oracle struct {
	*fixture
	revision int
}

func TestCheckAgreesWithTheAPIServer(t *testing.T) {
	o := &oracle{fixture: newFixture(t)}
	var workloads string
	for _, team := range teams {
		o.AddNamespace(t, team, map[string]string{"team": team})
		pod := teamPod(team)
		pod.Name, pod.Spec.SchedulerName = team, "none"
		o.Add(t, pod)
		workloads += fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {team: %[1]s}}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: %[1]s, name: %[1]s}, spec: {selector: {app: %[1]s}}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: %[1]s, name: %[1]s}, spec: {template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: app}]}}}}
`, team)
	}
	o.Add(t, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "kube-scheduler"}})
	o.Add(t, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-node-lease", Name: "generated"}})
	for _, kind := range []string{"Mutating", "Validating"} {
		o.Add(t, harness.Parse(t, "%s", configurationOf(kind, nil, "")))
	}
	verdicts := map[bool]int{}
	seeded.Check(t, func(rt *rapid.T) {
		webhooks := rapid.SliceOfN(rapid.Custom(generateWebhook), 1, 4).Draw(rt, "webhooks")
		input := workloads + "---\n" + configurationOf("Mutating", webhooks, "") + "\n---\n" + configurationOf("Validating", webhooks, "")
		var report bytes.Buffer
		status := cli.Run(t.Context(), []string{"check", "-f", "-"},
			genericiooptions.IOStreams{In: strings.NewReader(input), Out: &report, ErrOut: &report}, nil)
		recovers := o.recovers(webhooks)
		verdicts[recovers]++
		if status != map[bool]int{true: 0, false: 1}[recovers] {
			rt.Fatalf("on the API server it recovers: %t\n%s", recovers, &report)
		}
	})
	t.Logf("%d recover, %d lock", verdicts[true], verdicts[false])
	if min(verdicts[true], verdicts[false]) < 15 {
		t.Error("the cases are too one-sided to prove much")
	}
}

func teamPod(team string) *corev1.Pod {
	pod := harness.Pod(team, "")
	pod.GenerateName, pod.Labels = team+"-", map[string]string{"app": team}
	return pod
}

func (o *oracle) recovers(webhooks []generatedWebhook) bool {
	up := map[string]bool{}
	for {
		// A condition that raises an error refuses requests even when its webhook is up. So an
		// up webhook keeps its conditions, and gains one that is false unless they raise an error.
		registered := slices.Clone(webhooks)
		for i, w := range registered {
			if up[w.team] {
				registered[i].condition = fmt.Sprintf("[%s].size() == 0", w.condition)
			}
		}
		o.register(registered)
		if !o.controlPlaneAndNodesWork() {
			return false
		}
		before := len(up)
		for _, team := range teams {
			if o.starts(team) && o.publishes(team) {
				up[team] = true
			}
		}
		if len(up) == len(teams) || len(up) == before {
			return len(up) == len(teams)
		}
	}
}

// register returns once the API server uses these webhooks. They act on dry runs alone.
func (o *oracle) register(webhooks []generatedWebhook) {
	o.revision++
	for _, kind := range []string{"Mutating", "Validating"} {
		mark := fmt.Sprint(strings.ToLower(kind), o.revision)
		sentinel := fmt.Sprintf(`{name: %s.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: none, name: none}},
  objectSelector: {matchLabels: {mark: %[1]s}}, rules: [{operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [namespaces]}]}`, mark)
		configuration := harness.Parse(o, "%s", configurationOf(kind, webhooks, "{name: b, expression: request.dryRun}", sentinel))
		data, err := configuration.MarshalJSON()
		o.must(err)
		o.must(o.Patch(o.Context(), configuration, client.RawPatch("application/merge-patch+json", data)))
		harness.Eventually(o, mark, func() error {
			err := o.Update(o.Context(), &corev1.Namespace{
				ObjectMeta: metav1.ObjectMeta{Name: o.name, Labels: map[string]string{"mark": mark}},
			}, client.DryRunAll)
			return harness.Expect(err != nil && strings.Contains(err.Error(), mark), err)
		})
	}
}

// admitted reports whether admission let every request through.
func (o *oracle) admitted(errs ...error) bool {
	o.Helper()
	for _, err := range errs {
		if err != nil && !strings.Contains(err.Error(), unreachable) && !strings.Contains(err.Error(), "resulted in error") {
			o.Fatalf("a request failed for another reason: %v", err)
		}
	}
	return errors.Join(errs...) == nil
}

func (o *oracle) token(namespace string) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}
	return o.SubResource("token").Create(o.Context(), account, &authenticationv1.TokenRequest{}, client.DryRunAll)
}

func (o *oracle) renew(namespace, name string) error {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	o.Reload(o, lease)
	return o.Update(o.Context(), lease, client.DryRunAll)
}

func (o *oracle) controlPlaneAndNodesWork() bool {
	return o.admitted(o.renew("kube-system", "kube-scheduler"), o.token("kube-system"), o.renew("kube-node-lease", "generated"),
		o.Create(o.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new"}}, client.DryRunAll),
		o.Create(o.Context(), &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-node-lease", Name: "new"}},
			client.DryRunAll))
}

func (o *oracle) starts(team string) bool {
	stored := harness.Pod(team, team)
	o.Reload(o, stored)
	binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Namespace: team, Name: team}, Target: corev1.ObjectReference{Name: "node-1"}}
	return o.admitted(o.Create(o.Context(), teamPod(team), client.DryRunAll), o.token(team),
		o.SubResource("binding").Create(o.Context(), stored, binding, client.DryRunAll), o.Status().Update(o.Context(), stored,
			client.DryRunAll))
}

func (o *oracle) publishes(team string) bool {
	return o.admitted(o.Create(o.Context(), &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Namespace: team, Name: team, Labels: map[string]string{discoveryv1.LabelServiceName: team}},
		AddressType: discoveryv1.AddressTypeIPv4,
	}, client.DryRunAll))
}
