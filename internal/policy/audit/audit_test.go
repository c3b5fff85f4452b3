package audit

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/internal/policy/render"
)

const cluster = `
{apiVersion: v1, kind: Node, metadata: {name: a, labels: {pool: open}}}
---
{apiVersion: v1, kind: Node, metadata: {name: b, labels: {pool: tainted}}, spec: {taints: [{key: k, effect: NoSchedule}]}}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: kata,
  scheduling: {nodeSelector: {pool: tainted}, tolerations: [{key: k, operator: Exists}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: team}, spec: {containers: [{name: app, image: example.org/app}]}}
`

func TestRun(t *testing.T) {
	pool := func(name string) string { return "steps: [{uses: nodeSelector, with: {labels: {pool: " + name + "}}}]" }
	const images = "steps: [{uses: images, with: {allow: [example.com]}}]"
	for name, test := range map[string]struct {
		current, proposed []string
		// want is the finding's effect, policies and details.
		want   string
		breaks bool
	}{
		"no difference": {current: []string{pool("open")}, proposed: []string{pool("open")}},
		"changed":       {proposed: []string{pool("open")}, want: "changed [p1] add spec.nodeSelector[pool]"},
		"refused": {
			proposed: []string{pool("open"), images}, breaks: true,
			want: `refused [p2] policy "p2", step "images": spec.containers[app].image: "example.org/app" is not from an allowed source (example.com)`,
		},
		"already refused": {current: []string{images}, proposed: []string{images, pool("open")}},
		"the only matching node is tainted": {
			proposed: []string{pool("tainted")}, breaks: true,
			want: "unschedulable [p1] no node fits: 1 lack its labels, and 1 have a taint that it does not tolerate; add spec.nodeSelector[pool]",
		},
		"already unschedulable": {current: []string{pool("nowhere")}, proposed: []string{pool("elsewhere")}, want: "changed [p1] change spec.nodeSelector[pool]"},
		"the runtime class tolerates the taint": {
			proposed: []string{"steps: [{uses: runtimeClass, with: {name: kata}}]"}, want: "changed [p1] add spec.runtimeClassName",
		},
	} {
		t.Run(name, func(t *testing.T) {
			catalog := policytest.Catalog(t)
			report, err := Run(t.Context(), render.Renderer{}, policytest.Chain(t, catalog, test.current...),
				policytest.Chain(t, catalog, test.proposed...), FromFiles(policytest.Objects(t, cluster)))
			if err != nil {
				t.Fatal(err)
			}
			got := ""
			for _, f := range report.Findings {
				got += fmt.Sprintf("%s %v %s", f.Effect, f.Policies, f.summary())
			}
			if got != test.want || report.Breaks() != test.breaks || report.Examined != 1 || report.Nodes != 2 {
				t.Errorf("got %+v\nwant %s", report, test.want)
			}
		})
	}
}

func TestFormats(t *testing.T) {
	report := Report{Examined: 5, Findings: []Finding{
		{Kind: "Pod", Namespace: "a", Name: "web", Effect: Changed, Details: []string{"add x", "add\ny"}},
		{Kind: "Job", Namespace: "b", Name: "job", Effect: Refused, Details: []string{"no"}},
		{Kind: "Pod", Namespace: "a", Name: "db", Effect: Unschedulable, Details: []string{"no node"}},
	}}
	var table strings.Builder
	if err := report.WriteTable(&table); err != nil {
		t.Fatal(err)
	}
	got := table.String() + report.Summary() + "\n"
	for _, object := range report.PolicyReports() {
		summary := object.(*PolicyReport).Summary
		got += fmt.Sprintf("%s: %d warn, %d fail\n", object.GetNamespace(), summary["warn"], summary["fail"])
	}
	const want = `NAMESPACE  OBJECT   EFFECT         DETAILS
a          Pod/web  changed        add x; add y
b          Job/job  refused        no
a          Pod/db   unschedulable  no node
Of 5 pods and workloads, 1 would be changed, 1 refused and 1 left with no node. No Node was given, so none was tried.
a: 1 warn, 1 fail
b: 0 warn, 1 fail
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTrim(t *testing.T) {
	ownedBy := func(kind string) string {
		return `{"metadata":{"ownerReferences":[{"kind":"` + kind + `","controller":true}]},"spec":{"hostname":"h"}}`
	}
	for stored, kept := range map[string]bool{
		`{"metadata":{"managedFields":[{}]},"spec":{"hostname":"h"},"status":{"phase":"Running"}}`: true,

		ownedBy("ReplicaSet"):                  true,
		ownedBy("Deployment"):                  false,
		ownedBy("CronJob"):                     false,
		`{"status":{"phase":"Succeeded"}}`:     false,
		`{"status":{"phase":"Failed"}}`:        false,
		`{"status":{"completionTime":"noon"}}`: false,
	} {
		o, err := trim(corev1.SchemeGroupVersion.WithKind("Pod"), []byte(stored))
		if err != nil || (o != nil) != kept {
			t.Fatalf("%s: got %v, %v", stored, o, err)
		}
		if kept && (o.Kind != "Pod" || o.Text("spec", "hostname") != "h" || o.Has("status") || o.Has("metadata", "managedFields")) {
			data, _ := o.JSON()
			t.Errorf("%s became %s", stored, data)
		}
	}
}
