package render

import (
	"fmt"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// explain shows what each step did to the workload's pod, as unified diffs.
func (o Outcome) explain() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s: %s\n", o.Workload.Position(""), o.Workload)
	if len(o.Records)+len(o.Exempted) == 0 {
		out.WriteString("  no step edits this pod\n")
	}
	for _, ref := range o.Exempted {
		fmt.Fprintf(&out, "  %s: exempt\n", ref)
	}
	for _, record := range o.Records {
		if len(record.Changes()) == 0 {
			fmt.Fprintf(&out, "  %s: no change\n", record.StepRef)
			continue
		}
		fmt.Fprintf(&out, "  %s:\n", record.StepRef)
		for line := range strings.Lines(diffPods(record.Before, record.After)) {
			out.WriteString("    " + line)
		}
	}
	return out.String()
}

func diffPods(before, after *corev1.Pod) string {
	var texts [2]string
	for i, pod := range []*corev1.Pod{before, after} {
		data, err := yaml.Marshal(pod)
		if err != nil {
			return "cannot show the pod: " + err.Error() + "\n"
		}
		texts[i] = string(data)
	}
	_, hunks, _ := strings.Cut(udiff.Unified("before", "after", texts[0], texts[1]), "+++ after\n")
	return hunks
}
