// Package audit says what a change of policy would do to the pods and workloads that exist.
package audit

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/internal/podjson"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/render"
)

// Effect is what would become of a workload's next pod.
type Effect string

// The effects, mildest first.
const (
	Changed       Effect = "changed"
	Unschedulable Effect = "unschedulable"
	Refused       Effect = "refused"
)

// Finding is one pod or workload that the change affects.
type Finding struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	Effect     Effect `json:"effect"`
	// Policies are those that bring it about.
	Policies []string `json:"policies"`
	// Details are the failures, or the fields that change. They hold no value of a variable or an annotation.
	Details []string `json:"details"`
}

// Report is a whole audit.
type Report struct {
	Examined int `json:"examined"`
	// Nodes is how many were tried. Without one, nothing is called unschedulable.
	Nodes    int       `json:"nodes"`
	Findings []Finding `json:"findings"`
}

// Run compares what two chains make of each workload among objects.
func Run(ctx context.Context, renderer render.Renderer, current, proposed *policy.Chain, objects []*manifest.Object) (Report, error) {
	nodes, err := readNodes(slices.Concat(renderer.Background, objects))
	if err != nil {
		return Report{}, err
	}
	report, today := Report{Nodes: len(nodes.all), Findings: []Finding{}}, map[*manifest.Object]policy.Result{}
	renderer.Chain = current
	if err := renderer.Judge(ctx, objects, func(o render.Outcome) error {
		today[o.Workload.Object] = policy.Result{Pod: o.Pod, Failures: o.Failures}
		return nil
	}); err != nil {
		return report, err
	}
	renderer.Chain = proposed
	err = renderer.Judge(ctx, objects, func(o render.Outcome) error {
		w := o.Workload
		if i := slices.IndexFunc(o.Failures, func(f policy.Finding) bool { return f.Cause == policy.Unjudged }); i >= 0 {
			return w.Position("").Errorf("%s: %s; add the Namespace, or pass --namespace-labels", w, o.Failures[i])
		}
		f := compare(today[w.Object], o.Result, nodes)
		report.Examined++
		if f.Effect != "" {
			f.APIVersion = w.APIVersion
			f.Kind = w.Kind
			f.Namespace = o.Before.Pod.Namespace
			f.Name = w.Name
			f.Policies = slices.Compact(append([]string{}, f.Policies...))
			report.Findings = append(report.Findings, f)
		}
		return nil
	})
	return report, err
}

func compare(before, after policy.Result, nodes nodes) (f Finding) {
	for _, failure := range after.Failures {
		if !slices.Contains(before.Failures, failure) {
			f.Effect = Refused
			f.Policies = append(f.Policies, failure.Policy)
			f.Details = append(f.Details, failure.String())
		}
	}
	changes := podjson.Changes(before.Pod, after.Pod)
	if len(after.Failures) > 0 || len(changes) == 0 {
		return f
	}
	f.Effect = Changed
	for _, change := range changes {
		f.Details = append(f.Details, string(change.Kind)+" "+string(change.Field))
	}
	changed := podjson.NewFieldSet(changes)
	for _, record := range after.Records {
		if slices.ContainsFunc(record.Changes(), func(c podjson.Change) bool { return changed.Touches(c.Field) }) {
			f.Policies = append(f.Policies, record.Policy)
		}
	}
	if obstacle := nodes.obstacle(after.Pod); obstacle != "" && nodes.obstacle(before.Pod) == "" {
		f.Effect, f.Details = Unschedulable, slices.Insert(f.Details, 0, obstacle)
	}
	return f
}

// Breaks reports whether some pod would no longer run.
func (r Report) Breaks() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Effect != Changed })
}

func (f Finding) summary() string {
	return strings.Join(strings.Fields(strings.Join(f.Details, "; ")), " ")
}

func isFinished(phase string) bool {
	return phase == string(corev1.PodSucceeded) || phase == string(corev1.PodFailed)
}
