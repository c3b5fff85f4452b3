package render

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

)

// Explain shows what each step did to the workload's pod, as unified diffs.
func (o Outcome) Explain() (string, error) {
	var out strings.Builder
	fmt.Fprintf(&out, "%s: %s\n", o.Workload.Position(""), o.Workload)
	if len(o.Records)+len(o.Exempted) == 0 {
		out.WriteString("  no step edits this pod\n")
	}
	for _, ref := range o.Exempted {
		fmt.Fprintf(&out, "  %s: exempt\n", ref)
	}
	for _, record := range o.Records {
		changes := record.Changes()
		if len(changes) == 0 {
			fmt.Fprintf(&out, "  %s: no change\n", record.StepRef)
			continue
		}
		fmt.Fprintf(&out, "  %s:\n", record.StepRef)
		diff, err := diffPods(record.Before, record.After)
		if err != nil {
			return "", err
		}
		for line := range strings.Lines(diff) {
			out.WriteString("    " + line)
		}
	}
	return out.String(), nil
}

func diffPods(before, after *corev1.Pod) (string, error) {
	var texts [2]string
	for i, pod := range []*corev1.Pod{before, after} {
		data, err := yaml.Marshal(pod)
		if err != nil {
			return "", err
		}
		texts[i] = string(data)
	}
	_, hunks, _ := strings.Cut(udiff.Unified("before", "after", texts[0], texts[1]), "+++ after\n")
	return hunks, nil
}
