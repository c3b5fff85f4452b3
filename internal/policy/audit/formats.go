package audit

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WriteTable writes nothing if there is no finding.
func (r Report) WriteTable(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for i, f := range r.Findings {
		if i == 0 {
			fmt.Fprintln(table, "NAMESPACE\tOBJECT\tEFFECT\tDETAILS")
		}
		fmt.Fprintf(table, "%s\t%s/%s\t%s\t%s\n", f.Namespace, f.Kind, f.Name, f.Effect, f.summary())
	}
	return table.Flush()
}

// Summary counts the findings.
func (r Report) Summary() string {
	counts := map[Effect]int{}
	for _, f := range r.Findings {
		counts[f.Effect]++
	}
	text := fmt.Sprintf("Of %d pods and workloads, %d would be changed, %d refused and %d left with no node.",
		r.Examined, counts[Changed], counts[Refused], counts[Unschedulable])
	if r.Nodes == 0 {
		text += " No Node was given, so none was tried."
	}
	return text
}

// PolicyReport is the Kubernetes policy working group's format.
type PolicyReport struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Summary           map[string]int `json:"summary"`
	Results           []result       `json:"results"`
}

type result struct {
	Source    string                   `json:"source"`
	Policy    string                   `json:"policy"`
	Category  Effect                   `json:"category"`
	Result    string                   `json:"result"`
	Message   string                   `json:"message"`
	Resources []corev1.ObjectReference `json:"resources"`
}

// PolicyReports returns a PolicyReport for each namespace that has a finding. A
// change is a warning, and other effects are failures.
func (r Report) PolicyReports() (reports []metav1.Object) {
	byNamespace := map[string]*PolicyReport{}
	for _, f := range r.Findings {
		report := byNamespace[f.Namespace]
		if report == nil {
			report = &PolicyReport{
				TypeMeta:   metav1.TypeMeta{APIVersion: "wgpolicyk8s.io/v1alpha2", Kind: "PolicyReport"},
				ObjectMeta: metav1.ObjectMeta{Namespace: f.Namespace, Name: "narthex-audit"},
				Summary:    map[string]int{"pass": 0, "warn": 0, "fail": 0, "error": 0, "skip": 0},
			}
			byNamespace[f.Namespace] = report
			reports = append(reports, report)
		}
		verdict := "fail"
		if f.Effect == Changed {
			verdict = "warn"
		}
		report.Summary[verdict]++
		report.Results = append(report.Results, result{
			Source: "narthex", Policy: strings.Join(f.Policies, ","), Category: f.Effect, Result: verdict, Message: f.summary(),
			Resources: []corev1.ObjectReference{{APIVersion: f.APIVersion, Kind: f.Kind, Namespace: f.Namespace, Name: f.Name}},
		})
	}
	return reports
}
