package policy_test

import (
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/plugin"
)

// oldPod is older than the policies below and breaks them.
const oldPod = `{metadata: {labels: {app: web, billed: "true"}, finalizers: [a/b]},
  spec: {tolerations: [{key: old}], containers: [{name: app, image: example.org/app}], ephemeralContainers: [{name: first, image: example.org/x}]}}`

func change(t *testing.T, operation plugin.Operation, old, replacement string) policy.Input {
	t.Helper()
	in := policytest.Create(t, strings.Replace(oldPod, old, replacement, 1))
	in.Operation, in.Old = operation, policytest.Pod(t, oldPod)
	return in
}

func TestAnUpdateIsCheckedOnlyInWhatItChanges(t *testing.T) {
	const images = "steps: [{uses: images, with: {allow: [example.com]}}]"
	const noDebugging = `steps: [{uses: require, with: {message: m,
		expression: '(object.spec.containers + object.spec.?ephemeralContainers.orValue([])).all(c, c.image.startsWith("example.com/"))'}}]`
	const debugFromExampleCom = `steps: [{uses: require, with: {message: m, expression: 'object.spec.?ephemeralContainers.orValue([]).all(c, c.image.startsWith("example.com/"))'}}]`
	const second = "{name: first, image: example.org/x}, {name: second, image: "
	for name, test := range map[string]struct {
		spec             string
		operation        plugin.Operation
		old, replacement string
		wantFields       string
	}{
		"a forced field that it never had": {pin("a"), plugin.Update, "app: web", "app: shop", ""},
		"a check that it always failed":    {images, plugin.Update, "app: web", "app: shop", ""},
		"a forced label": {
			`steps: [{uses: metadata, with: {labels: {billed: "true"}}}]`, plugin.Update, `"true"`, `"no"`, "metadata.labels[billed]",
		},
		"a new toleration": {
			"steps: [{uses: tolerations, with: {allow: []}}]",
			plugin.Update,
			"{key: old}",
			"{key: old}, {key: new}",
			"spec.tolerations[new]",
		},
		"an image, with no excuses": {
			images, plugin.Update, "example.org/app", "example.com/app", "spec.ephemeralContainers[first].image",
		},
		"a resize, with no excuses": {
			images,
			plugin.Resize,
			"name: app,",
			"name: app, resources: {limits: {cpu: 1}},",
			"spec.containers[app].image spec.ephemeralContainers[first].image",
		},
		"a label that brings a policy": {
			pin("a") + "match: {podSelector: {matchLabels: {app: db}}}", plugin.Update, "app: web", "app: db", "spec.nodeSelector[pool]",
		},
		"a good debug container": {
			images, plugin.AddEphemeralContainers, "{name: first, image: example.org/x", second + "example.com/x", "",
		},
		"a bad debug container": {
			images,
			plugin.AddEphemeralContainers,
			"{name: first, image: example.org/x",
			second + "example.org/x",
			"spec.ephemeralContainers[second].image",
		},
		"a good debug container under CEL": {
			debugFromExampleCom, plugin.AddEphemeralContainers, "{name: first, image: example.org/x", second + "example.com/x", "",
		},
		"a bad one behind an older failure": {
			noDebugging,
			plugin.AddEphemeralContainers,
			"{name: first, image: example.org/x",
			second + "example.org/x",
			"spec.ephemeralContainers[second]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			failures, _ := chainOf(t, strings.ReplaceAll(test.spec, "\t", " ")).Check(t.Context(),
				change(t, test.operation, test.old, test.replacement))
			var fields []string
			for _, f := range failures {
				fields = append(fields, string(f.Field))
			}
			if got := strings.Join(fields, " "); got != test.wantFields {
				t.Errorf("got %v, want failures at %q", failures, test.wantFields)
			}
		})
	}
}

func TestAnUpdateRestoresOnlyTheMetadataThatItChanged(t *testing.T) {
	in := change(t, plugin.Update, `, billed: "true"`, "")
	result := chainOf(t, pin("a"), `steps: [{uses: metadata, with: {labels: {billed: "true", newer: x}}}]`).Mutate(t.Context(), in)
	if patch, _ := in.Pod.Patch(result.Pod); string(patch) != `[{"op":"add","path":"/metadata/labels/billed","value":"true"}]` {
		t.Errorf("got %s", patch)
	}
}

func TestAnInvalidPolicyRefusesAllButTheRemovalOfFinalizers(t *testing.T) {
	chain := policy.NewChain([]*policy.Policy{policytest.Catalog(t).Load("broken", []byte(`{"steps":[{"uses":"missing"}]}`))})
	const refusal = `policy "broken": the policy is invalid; its status says why`
	wantFindings(t, chain.Run(t.Context(), policytest.Create(t, plainPod)).Failures, refusal)
	failures, _ := chain.Check(t.Context(), change(t, plugin.Update, "app: web", "app: db"))
	wantFindings(t, failures, refusal)
	failures, _ = chain.Check(t.Context(), change(t, plugin.Update, "[a/b]", "[]"))
	wantFindings(t, failures)
}
