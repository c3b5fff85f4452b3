package render

import (
	"fmt"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/plugin"
)

const (
	pod = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: i}]}}\n"

	poolFromNamespace = "steps: [{uses: nodeSelector, with: {labels: {pool: {fromNamespaceLabel: pool}}}}]"
	poolFromTenant    = "steps: [{uses: nodeSelector, with: {labels: {pool: {fromTenantLabel: pool}}}}]"
)

func namespace(labels string) string {
	return "---\n{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {" + labels + "}}}\n"
}

func TestRender(t *testing.T) {
	const tenant = "---\n{apiVersion: narthex.dev/v1alpha1, kind: Tenant, metadata: {name: acme, labels: {pool: green}}}\n"
	for name, test := range map[string]struct {
		renderer      Renderer
		policy, input string
		// pool is the node selector that the first object ends up with. report is the start of what is printed.
		pool, report string
	}{
		"a Namespace in the input": {policy: poolFromNamespace, input: pod + namespace("pool: blue"), pool: "blue"},
		"labels for other namespaces": {
			renderer: Renderer{NamespaceLabels: map[string]string{"pool": "red"}}, policy: poolFromNamespace, input: pod, pool: "red",
		},
		"a Namespace outweighs those labels": {
			renderer: Renderer{NamespaceLabels: map[string]string{"pool": "red"}}, policy: poolFromNamespace, input: pod + namespace(""),
			report: `in.yaml:1: Pod web: refused: policy "p1", step "nodeSelector": spec.nodeSelector[pool]: the pod's namespace needs`,
		},
		"unknown labels": {policy: poolFromNamespace, input: pod, report: `in.yaml:1: Pod web: unknown: policy "p1"`},
		"a Namespace names its Tenant": {
			policy: poolFromTenant, input: pod + namespace("narthex.dev/tenant: acme") + tenant, pool: "green",
		},
		"the renderer's tenant comes first": {
			renderer: Renderer{Tenant: &plugin.Tenant{Labels: map[string]string{"pool": "own"}}},
			policy:   poolFromTenant, input: pod + namespace("narthex.dev/tenant: acme") + tenant, pool: "own",
		},
		"a refused pod is not edited": {
			policy: "steps: [{uses: nodeSelector, with: {labels: {pool: a}}}, {uses: images, with: {allow: [example.com]}}]", input: pod,
			report: `in.yaml:1: Pod web: refused: policy "p1", step "images": spec.containers[app].image`,
		},
		"a workload's selector is protected": {
			policy: "steps: [{uses: metadata, with: {labels: {app: other}}}]",
			input: "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},\n" +
				"  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: i}]}}}}",
			report: `in.yaml:2: Deployment web: refused: policy "p1", step "metadata": metadata.labels[app]`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			renderer, objects := test.renderer, policytest.Objects(t, test.input)
			renderer.Chain, renderer.Namespace = policytest.Chain(t, policytest.Catalog(t), test.policy), "team"
			var printed strings.Builder
			report := Report{Out: &printed}
			if err := renderer.Render(t.Context(), objects, report.Add); err != nil {
				t.Fatal(err)
			}
			if got := objects[0].Text("spec", "nodeSelector", "pool"); got != test.pool {
				t.Errorf("got the pool %q, want %q", got, test.pool)
			}
			if !strings.HasPrefix(printed.String(), test.report) || test.report == "" && printed.Len() > 0 ||
				report.Refused != strings.Contains(test.report, "refused") || report.Undetermined != strings.Contains(test.report, "unknown") {
				t.Errorf("got %+v, which printed %q", report, &printed)
			}
		})
	}
}

func TestLoadChain(t *testing.T) {
	policy := func(kind, name, spec string) string {
		return fmt.Sprintf("{apiVersion: narthex.dev/v1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}\n---\n", kind, name, spec)
	}
	const steps = "steps: [{uses: spread}]"
	for input, want := range map[string]string{
		policy("PodPolicy", "a", "order: 1, "+steps) + policy("PodPolicy", "b", steps) + pod: "b a",

		policy("PodPolicy", "a", steps) + policy("PodPolicy", "a", steps): "in.yaml:3: PodPolicy a is already defined at in.yaml:1",
		policy("PodPolcy", "a", steps):                                    `in.yaml:1: unknown kind "PodPolcy"; did you mean "PodPolicy"?`,
		policy("PodPolicy", "A", steps):                                   `in.yaml:1: PodPolicy A: metadata.name: Invalid value: "A": must be a lower-case DNS name`,
	} {
		chain, err := LoadChain(t.Context(), policytest.Catalog(t).Load, policytest.Objects(t, input))
		var names []string
		for _, p := range chain.Policies() {
			names = append(names, p.Name)
		}
		got := strings.Join(names, " ")
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestCompileTarget(t *testing.T) {
	target, err := CompileTarget(policytest.Objects(t, policytest.Classes[0]+
		"\n---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: fallback}, value: 1, globalDefault: true}"))
	if err != nil || target.DefaultPriorityClass != "fallback" || len(target.RuntimeClasses) != 1 ||
		target.RuntimeClasses[0].Scheduling.NodeSelector["runtime"] != "a" {
		t.Errorf("got %+v, %v", target, err)
	}
}

func TestAResourceListGetsItsFindingsAfterEarlierResults(t *testing.T) {
	docs, err := manifest.Parse("in.yaml",
		[]byte("{apiVersion: config.kubernetes.io/v1, kind: ResourceList, results: [{message: earlier}], items: ["+pod+"]}"))
	if err != nil {
		t.Fatal(err)
	}
	objects, err := manifest.Objects(docs)
	if err != nil {
		t.Fatal(err)
	}
	list := FindResourceList(docs)
	renderer := Renderer{Chain: policytest.Chain(t, policytest.Catalog(t), "steps: [{uses: images, with: {allow: [example.com]}}]")}
	report := Report{Out: t.Output(), ResourceList: list}
	if err := renderer.Render(t.Context(), objects, report.Add); err != nil {
		t.Fatal(err)
	}
	if err := list.WriteResults(); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		"0.message": "earlier", "1.severity": "error", "1.resourceRef.name": "web", "1.field.path": "spec.containers[app].image",
	} {
		if got := list.Text(strings.Split("results."+path, ".")...); got != want {
			t.Errorf("results.%s is %q, want %q", path, got, want)
		}
	}
}
