package policy_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
)

// madeBy returns the input for a pod that a controller called db creates. An empty selector is one that cannot be read.
func madeBy(t *testing.T, kind, selector, pod string) policy.Input {
	t.Helper()
	in := policytest.Create(t, pod)
	in.Controller = &policy.Controller{Kind: kind, Name: "db", Selector: func(context.Context) (labels.Selector, error) {
		if selector == "" {
			return nil, errors.New("forbidden")
		}
		return policy.ParseSelector(policytest.JSON(t, selector))
	}}
	return in
}

func wantOne(t *testing.T, findings []policy.Finding, part string) {
	t.Helper()
	got := strings.Join(policytest.Lines(findings), "\n")
	if len(findings) != min(len(part), 1) || !strings.Contains(got, part) {
		t.Errorf("got %q, want %q", got, part)
	}
}

func TestNoStepTakesAPodOutOfItsControllersSelector(t *testing.T) {
	const (
		force   = "steps: [{uses: metadata, with: {labels: {tier: forced}}}]"
		remove  = `steps: [{uses: patch, with: {expression: '"tier" in object.metadata.labels ? [JSONPatch{op: "remove", path: "/metadata/labels/tier"}] : []'}}]`
		without = "{matchExpressions: [{key: tier, operator: DoesNotExist}]}"
		needed  = "metadata.labels[tier]: the step changes a label that the workload's selector needs"
	)
	for name, test := range map[string]struct{ spec, selector, labels, want string }{
		"a changed label":                  {force, "{matchLabels: {tier: own}}", "tier: own", needed},
		"a plain selector":                 {force, "{tier: own}", "tier: own", needed},
		"a removed label":                  {remove, "{tier: own}", "tier: own", needed},
		"an added label":                   {force, without, "app: a", needed},
		"one that the API server added":    {force, without, "tier: forced", needed},
		"a label outside the selector":     {force, "{app: a}", "app: a, tier: own", ""},
		"a value that the selector allows": {force, "{matchExpressions: [{key: tier, operator: Exists}]}", "tier: own", ""},
		"a change, and no known selector":  {force, "", "tier: own", "cannot read that selector"},
		"an addition, and no selector":     {force, "", "app: a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			in := madeBy(t, "Widget", test.selector, "{metadata: {labels: {"+test.labels+"}}, spec: {containers: [{name: app}]}}")
			wantOne(t, chainOf(t, test.spec).Run(t.Context(), in).Failures, test.want)
			warnings := strings.Join(policytest.Lines(chainOf(t, "{mode: Warn, "+test.spec+"}").Warn(t.Context(), in)), "\n")
			if strings.Contains(warnings, "would refuse") != (test.want != "") {
				t.Errorf("in Warn mode got %q", warnings)
			}
		})
	}
}

func TestNoStepReplacesOrShadowsAClaimTemplatesVolume(t *testing.T) {
	patch := func(operation string) string {
		return `{uses: patch, with: {expression: 'object.spec.volumes.exists(v, has(v.emptyDir)) ? [] : [JSONPatch{` + operation +
			`, value: {"name": dyn("data"), "emptyDir": dyn({})}}]'}}`
	}
	for step, want := range map[string]string{
		"{uses: sidecar, with: {container: {name: s, image: s}, volumes: [{name: data, emptyDir: {}}]}}": "spec.volumes[data]: that name is reserved",
		patch(`op: "replace", path: "/spec/volumes/0"`):                                                  "spec.volumes[data]: the step changes a volume",
		patch(`op: "add", path: "/spec/volumes/-"`):                                                      "spec.volumes[data]: the step changes a volume",
		"{uses: sidecar, with: {container: {name: s, image: s}, volumes: [{name: own, emptyDir: {}}]}}":  "",
	} {
		chain := chainOf(t, "steps: ["+step+"]")
		pod := madeBy(t, "StatefulSet", "{}",
			"{spec: {containers: [{name: app}], volumes: [{name: data, persistentVolumeClaim: {claimName: data-db-3}}]}}")
		wantOne(t, chain.Run(t.Context(), pod).Failures, want)
		template := policy.Template{Input: madeBy(t, "StatefulSet", "{}", "{spec: {containers: [{name: app}]}}"), Claims: []string{"data"}}
		result := chain.RunTemplate(t.Context(), template)
		wantOne(t, result.Failures, want)
		wantOne(t, chain.Preview(t.Context(), template), strings.Split(want, ":")[0])
		if volumes := result.Pod.Spec.Volumes; want == "" && (len(volumes) != 1 || volumes[0].Name != "own") {
			t.Errorf("the template got the volumes %v", volumes)
		}
	}
}

func TestADaemonSetIsWarnedOfNodesThatItsPodsCannotUse(t *testing.T) {
	const affinity = "steps: [{uses: nodeAffinity, with: {matchExpressions: [{key: a, operator: Exists}]}}]"
	for _, test := range []struct{ kind, spec, own, want string }{
		{"DaemonSet", pin("a"), "", "spec.nodeSelector: keeps the DaemonSet's pods off some nodes"},
		{"DaemonSet", pin("a"), "pool: a", ""},
		{"DaemonSet", affinity, "", "spec.affinity.nodeAffinity: keeps"},
		{"DaemonSet", "steps: [{uses: runtimeClass, with: {name: pinned}}]", "", "spec.runtimeClassName: keeps"},
		{"DaemonSet", "steps: [{uses: runtimeClass, with: {name: anywhere}}]", "", ""},
		{"Deployment", pin("a"), "", ""},
	} {
		in := madeBy(t, test.kind, "{}", "{spec: {nodeSelector: {"+test.own+"}, containers: [{name: app}]}}")
		in.RuntimeClass = policytest.LookupOf(&nodev1.RuntimeClass{
			ObjectMeta: metav1.ObjectMeta{Name: "pinned"}, Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{"a": "b"}},
		})
		wantOne(t, chainOf(t, test.spec).Preview(t.Context(), policy.Template{Input: in}), test.want)
	}
}
