package policy_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/plugin"
)

const plainPod = `{metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: "example.com/app:1"}]}}`

func pin(pool string, more ...string) string {
	return fmt.Sprintf("steps: [{uses: nodeSelector, with: {labels: {pool: %s}, %s}}]\n", pool, strings.Join(more, ", "))
}

func podInPool(pool string) string {
	return strings.Replace(plainPod, "spec: {", "spec: {nodeSelector: {pool: "+pool+"}, ", 1)
}

func chainOf(t *testing.T, specs ...string) *policy.Chain {
	t.Helper()
	return policytest.Chain(t, policytest.Catalog(t), specs...)
}

func wantFindings(t *testing.T, got []policy.Finding, want ...string) {
	t.Helper()
	if diff := cmp.Diff(want, policytest.Lines(got)); diff != "" {
		t.Errorf("findings (-want +got):\n%s", diff)
	}
}

func TestTheLastStepToForceAFieldWins(t *testing.T) {
	for name, test := range map[string]struct {
		specs     []string
		pod, want string
	}{
		"lower order first":                   {[]string{"order: 2\n" + pin("late"), "order: 1\n" + pin("early")}, plainPod, "late"},
		"ties by name":                        {[]string{pin("first"), pin("second")}, plainPod, "second"},
		"an overruled Deny refuses nothing":   {[]string{pin("first", "onConflict: Deny"), pin("second")}, podInPool("own"), "second"},
		"Deny does not blame an earlier step": {[]string{pin("first"), pin("second", "onConflict: Deny")}, plainPod, "second"},
	} {
		t.Run(name, func(t *testing.T) {
			result := chainOf(t, test.specs...).Run(t.Context(), policytest.Create(t, test.pod))
			wantFindings(t, result.Failures)
			if result.Pod.Spec.NodeSelector["pool"] != test.want {
				t.Errorf("got %v, want %s", result.Pod.Spec.NodeSelector, test.want)
			}
		})
	}
}

func TestOnlyTheLastStepToForceAFieldChecksIt(t *testing.T) {
	failures, _ := chainOf(t, pin("first"), pin("second")).Check(t.Context(), policytest.Create(t, podInPool("first")))
	wantFindings(t, failures,
		`policy "p2", step "nodeSelector": spec.nodeSelector[pool]: is not as the policy sets it; the step would change it`)
}

func TestChecksSeeTheFinalPod(t *testing.T) {
	const sidecar = `steps: [{uses: sidecar, with: {container: {name: s, image: example.org/s}}}]`
	result := chainOf(t, `steps: [{uses: images, with: {allow: [example.com]}}]`, sidecar).Run(t.Context(), policytest.Create(t, plainPod))
	wantFindings(t, result.Failures,
		`policy "p1", step "images": spec.initContainers[s].image: "example.org/s" is not from an allowed source (example.com)`)
}

func TestARefusalListsEveryFailure(t *testing.T) {
	result := chainOf(t, pin("a", "onConflict: Deny"),
		`steps: [{uses: runtimeClass, with: {name: {fromNamespaceLabel: sandbox}}}, {uses: require, with: {expression: "false", field: spec, message: never}}]`,
	).Mutate(t.Context(), policytest.Create(t, podInPool("own")))
	wantFindings(t, result.Failures,
		`policy "p1", step "nodeSelector": spec.nodeSelector[pool]: conflicts with the value that the policy sets; leave it out`,
		`policy "p2", step "runtimeClass": spec.runtimeClassName: the pod's namespace needs the label "sandbox"`,
		`policy "p2", step "require": spec: never`)
}

func TestAStepThatWouldChangeThePodAgainRefusesIt(t *testing.T) {
	result := chainOf(t, `steps: [{uses: patch, with: {expression: '[JSONPatch{op: "add", path: "/metadata/labels/app", value: object.metadata.labels.app + "x"}]'}}]`).
		Run(t.Context(), policytest.Create(t, plainPod))
	wantFindings(t, result.Failures,
		`policy "p1", step "patch": metadata.labels[app]: is not as the policy sets it; the step would change it`)
}

func TestMatching(t *testing.T) {
	acme := &plugin.Tenant{Name: "acme", Labels: map[string]string{"plan": "free"}}
	for _, test := range []struct {
		match, namespace string
		tenant           *plugin.Tenant
		want             bool
	}{
		{"{}", "team", nil, true},
		{"{}", "kube-system", nil, false},
		{"{namespaceSelector: {}}", "kube-system", nil, true},
		{"{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: team}}}", "team", nil, true},
		{"{namespaceSelector: {matchExpressions: [{key: pool, operator: In, values: [red, blue]}]}}", "team", nil, true},
		{"{namespaceSelector: {matchExpressions: [{key: pool, operator: DoesNotExist}]}}", "team", nil, false},
		{"{namespaceSelector: {matchLabels: {pool: blue}}, podSelector: {matchLabels: {app: web}}}", "team", nil, true},
		{"{namespaceSelector: {matchLabels: {pool: blue}}, podSelector: {matchLabels: {app: db}}}", "team", nil, false},
		{`{tenants: ["*"]}`, "team", nil, false},
		{`{tenants: ["*"]}`, "team", acme, true},
		{"{tenants: [acme]}", "team", acme, true},
		{"{tenants: [other]}", "team", acme, false},
		{"{tenantSelector: {matchLabels: {plan: free}}}", "team", acme, true},
		{"{tenantSelector: {matchExpressions: [{key: plan, operator: NotIn, values: [paid]}]}}", "team", nil, false},
	} {
		in := policytest.Create(t, plainPod)
		in.Namespace.Name, in.Tenant = test.namespace, test.tenant
		if got := len(chainOf(t, pin("a")+"match: "+test.match).Mutate(t.Context(), in).Records) > 0; got != test.want {
			t.Errorf("%s in %s for tenant %v: matched is %t", test.match, test.namespace, test.tenant, got)
		}
	}
}

func TestExemptions(t *testing.T) {
	chain := chainOf(t, `
steps: [{name: pin, uses: nodeSelector, with: {labels: {pool: a}}}, {uses: runtimeClass, with: {name: kata}}]
exemptions: [{step: pin, namespace: team, serviceAccount: builder, reason: r, expires: "2030-01-01T00:00:00Z"}]`)
	expiry := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		namespace, account string
		now                time.Time
		exempt             bool
	}{
		{"team", "builder", expiry.Add(-time.Second), true},
		{"team", "builder", expiry, false},
		{"team", "default", time.Time{}, false},
		{"other", "builder", time.Time{}, false},
	} {
		in := policytest.Create(t, plainPod)
		in.Namespace.Name, in.Pod.Pod.Spec.ServiceAccountName, in.Now = test.namespace, test.account, test.now
		result := chain.Run(t.Context(), in)
		wantFindings(t, result.Failures)
		if (result.Pod.Spec.NodeSelector == nil) != test.exempt || result.Pod.Spec.RuntimeClassName == nil {
			t.Errorf("%+v: got %v and class %v", test, result.Pod.Spec.NodeSelector, result.Pod.Spec.RuntimeClassName)
		}
	}
}

func TestWarnModeChangesAndRefusesNothing(t *testing.T) {
	in := policytest.Create(t, plainPod)
	chain := chainOf(t, "mode: Warn\n"+pin("a"), `{mode: Warn, steps: [{uses: images, with: {allow: [example.org]}}]}`)
	result := chain.Run(t.Context(), in)
	wantFindings(t, result.Failures)
	wantFindings(t, result.Warnings,
		`policy "p1", step "nodeSelector": spec.nodeSelector[pool]: would add it`,
		`policy "p2", step "images": spec.containers[app].image: would refuse: "example.com/app:1" is not from an allowed source (example.org)`)
	if changes := podjson.Changes(in.Pod.Pod, result.Pod); len(changes) > 0 {
		t.Errorf("changed %v", changes)
	}
}

func TestAStepMayNotWriteALabelThatAPodSelectorReads(t *testing.T) {
	const writer = "steps: [{uses: metadata, with: {labels: {tier: gold}}}]"
	result := chainOf(t, writer, pin("a")+"match: {podSelector: {matchLabels: {tier: gold}}}").Run(t.Context(),
		policytest.Create(t, plainPod))
	wantFindings(t, result.Failures,
		`policy "p1", step "metadata": metadata.labels[tier]: a step may not write a label that a podSelector reads`)

	elsewhere := pin("a") + "match: {podSelector: {matchLabels: {tier: gold}}, namespaceSelector: {matchLabels: {pool: red}}}"
	wantFindings(t, chainOf(t, writer, elsewhere).Run(t.Context(), policytest.Create(t, plainPod)).Failures)
}

func TestTheChainRecordsWhatEachStepAdded(t *testing.T) {
	result := chainOf(t, `steps:
- {uses: sidecar, with: {container: {name: s, image: s}, volumes: [{name: v}]}}
- {uses: env, with: {vars: [{name: TZ, value: UTC}]}}`).Mutate(t.Context(), policytest.Create(t, plainPod))
	var got []string
	for _, record := range result.Records {
		for _, change := range record.Changes() {
			got = append(got, fmt.Sprint(record.Step, " ", change.Kind, " ", change.Field))
		}
	}
	want := []string{
		"sidecar add spec.volumes[v]", "sidecar add spec.initContainers[s]", "env add spec.initContainers[s].env[TZ]",
		"env add spec.containers[app].env[TZ]",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
