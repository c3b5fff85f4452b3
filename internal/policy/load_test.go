package policy_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
)

func TestLoadErrorsNameTheField(t *testing.T) {
	step := func(uses, with string) string { return fmt.Sprintf("steps: [{uses: %s, with: %s}]", uses, with) }
	for spec, want := range map[string]string{
		"{}":                              "spec.steps: Required value",
		"step: []":                        `spec.step: unknown field; did you mean "steps"?`,
		pin("a") + "Mode: Warn":           `spec.Mode: unknown field; did you mean "mode"?`,
		pin("a") + "mode: Audit":          `spec.mode: Unsupported value: "Audit"`,
		pin("a") + "order: first":         "spec.order: must be a whole number",
		pin("a") + "match: {tenants: []}": "spec.match.tenants: Required value",
		pin("a") + "match: {podSelector: {a: b}}":                                                           "spec.match.podSelector.a: unknown field; expected one of matchLabels, matchExpressions",
		pin("a") + "exemptions: [{step: nodeSelectr, namespace: a, serviceAccount: b, reason: c}]":          `did you mean "nodeSelector"?`,
		pin("a") + "exemptions: [{step: nodeSelector, namespace: a, serviceAccount: '*', reason: c}]":       "spec.exemptions[0].serviceAccount: Invalid",
		pin("a") + "exemptions: [{step: nodeSelector, namespace: a, serviceAccount: b}]":                    "spec.exemptions[0].reason: Required",
		pin("a") + "exemptions: [{step: nodeSelector, namespace: a, serviceAccount: b, reason: c, pod: d}]": "spec.exemptions[0].pod: unknown field",
		"{steps: [{uses: spread}, {uses: spread}], exemptions: [{step: spread}]}":                           "several steps have that name",
		"steps: [{name: a, uses: spread}, {name: a, uses: spread}]":                                         "spec.steps[1].name: Duplicate",
		"steps: [" + strings.Repeat("{uses: spread},", 65) + "]":                                            "spec.steps: Too many",
		step("sidecars", "{}"):                                               `unknown step; did you mean "sidecar"?`,
		step("sidecar", "{container: {name: a, imag: b}}"):                   `spec.steps[0].with.container.imag: unknown field; did you mean "image"?`,
		step("sidecar", "{container: {name: a}}"):                            "with.container.image: Required",
		step("nodeSelector", "{labels: {gpu: true}}"):                        "with.labels[gpu]: must be text",
		step("nodeSelector", "{labels: {gpu: null}}"):                        "with.labels[gpu]: must be text",
		step("nodeSelector", "{labels: {a: {fromNamespaceLabl: b}}}"):        "{fromNamespaceLabel: KEY}",
		step("nodeSelector", "{labels: {a: b c}}"):                           `with.labels[a]: Invalid value: "b c"`,
		step("runtimeClass", "{name: a, onConflict: deny}"):                  "with.onConflict: Unsupported",
		step("nodeAffinity", "{matchExpressions: [{key: a, operator: In}]}"): "matchExpressions[0].values: Required",
		step("tolerations", "{add: [{key: a, operator: Exists, value: b}]}"): "Exists takes no value",
		step("env", "{vars: [{name: A}, {name: A}]}"):                        "with.vars[1].name: Duplicate",
		step("podSecurity", "{level: strict}"):                               "with.level: Invalid",
		step("podSecurity", "{level: baseline, version: '1.30'}"):            "with.version: Invalid",
		step("images", "{allow: [nginx]}"):                                   "with.allow[0]: Invalid",
		step("images", "{allow: ['example.com/a:1']}"):                       "with.allow[0]: Invalid",
		step("require", "{expression: 'object.spec. == 1', message: m}"):     "with.expression: CEL line 1, column 14",
		step("require", "{expression: 'objet.spec == 1', message: m}"):       "undeclared reference to 'objet'",
		step("require", "{expression: '1 + 1', message: m}"):                 "must give bool, not int",
		step("patch", "{expression: 'true'}"):                                "must give list",
	} {
		var got []string
		for _, problem := range policytest.Catalog(t).Load("p", policytest.JSON(t, spec)).Problems {
			got = append(got, typedjson.Describe(problem))
		}
		if !strings.Contains(strings.Join(got, "\n"), want) {
			t.Errorf("%.100s\n got %q\nwant %s", spec, got, want)
		}
	}
}

func TestAnInvalidMatchWidensToAllButKubeSystem(t *testing.T) {
	chain := policy.NewChain([]*policy.Policy{
		policytest.Catalog(t).Load("p", policytest.JSON(t, pin("a")+"match: {namespaceSelector: {matchLabel: {a: b}}}")),
	})
	for namespace, want := range map[string]int{"team": 1, "kube-system": 0} {
		in := policytest.Create(t, plainPod)
		in.Namespace.Name = namespace
		if len(chain.Run(t.Context(), in).Failures) != want {
			t.Errorf("want %d failures in %s", want, namespace)
		}
	}
}

func TestValidatePolicy(t *testing.T) {
	const red, blue = "match: {namespaceSelector: {matchLabels: {team: red}}}\n", "match: {namespaceSelector: {matchLabels: {team: blue}}}\n"
	const writer, reader = "steps: [{uses: metadata, with: {labels: {a: {fromNamespaceLabel: a}}}}]", "{match: {podSelector: {matchLabels: {a: b}}}, steps: [{uses: spread}]}"
	for name, test := range map[string]struct {
		stored, applied string
		want            []string
	}{
		"agreement": {pin("a"), pin("a"), nil},
		"apart":     {red + pin("a"), blue + pin("b"), nil},
		"a plain check": {
			pin("a"), "steps: [{uses: podSecurity, with: {level: restricted}}, {uses: images, with: {allow: [example.com]}}]", nil,
		},
		"a check of the list that an edit is in": {
			pin("a"),
			"steps: [{uses: securityDefaults}, {uses: require, with: {expression: 'false', field: spec.containers, message: m}}]",
			nil,
		},
		"two values": {red + pin("{fromNamespaceLabel: pool}"), pin("b"), []string{
			`contradicts policy "p1": policy "p2", step "nodeSelector" overrides spec.nodeSelector[pool] of policy "p1", step "nodeSelector"`}},
		"an edit that a check refuses": {"steps: [{uses: images, with: {allow: [example.com]}}]", "steps: [{uses: sidecar, with: {container: {name: s, image: s}}}]", []string{
			`contradicts policy "p1": pods would be refused by policy "p1", step "images": spec.initContainers[s].image: "s" is not from an allowed source (example.com)`}},
		"no node": {pin("a"), "steps: [{uses: nodeAffinity, with: {matchExpressions: [{key: pool, operator: NotIn, values: [a]}]}}]", []string{
			`contradicts policy "p1": no node can meet the forced node selector and node affinity together`}},
		"never settles": {red + pin("a"), blue + `steps: [{uses: patch, with: {expression: '[JSONPatch{op: "add", path: "/spec/hostname", value: object.spec.?hostname.orValue("") + "x"}]'}}]`, []string{
			`pods would be refused, because policy "p2", step "patch" changes spec.hostname again on a second pass`}},
		"writes a selected label": {reader, writer, []string{
			`spec.steps[0]: Forbidden: policy "p2", step "metadata" writes the label "a", which the podSelector of policy "p1" reads`}},
		"selects a written label": {writer, reader, []string{
			`spec.match.podSelector: Forbidden: policy "p1", step "metadata" writes the label "a", which the podSelector of policy "p2" reads`}},
	} {
		t.Run(name, func(t *testing.T) {
			errs, got := chainOf(t, test.stored).ValidatePolicy(t.Context(), policytest.Catalog(t).Load("p2", policytest.JSON(t, test.applied)))
			for _, err := range errs {
				got = append(got, err.Error())
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}
