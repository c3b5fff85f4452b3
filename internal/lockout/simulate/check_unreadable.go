package simulate

import "github.com/narthex-dev/narthex/internal/lockout/model"

// checkUnreadable reports the resources that could not be listed.
func checkUnreadable(a *analysis) (findings []Finding) {
	for _, problem := range a.cluster.Unreadable {
		findings = append(findings, Finding{
			Level: Unknown, Kind: "unreadable", Subject: model.Subject{Ref: model.Ref{Name: "the cluster"}},
			Message: "Could not list " + problem + ".", Next: "Run the check with rights to list that resource.",
		})
	}
	return findings
}
