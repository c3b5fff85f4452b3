package simulate

import "github.com/narthex-dev/narthex/internal/lockout/model"

// checkUnusedAssumptions warns about the assumptions that nothing looked up. They are often misspelt or out of date.
func checkUnusedAssumptions(a *analysis) (findings []Finding) {
	for i, each := range a.assumptions.all {
		if !a.assumptions.used[i] {
			findings = append(findings, warning("unused-assumption", model.Subject{Ref: model.Ref{Name: each.About}, Position: each.Position},
				"the assumption %s about %q was not needed", each.That, each.About))
		}
	}
	return findings
}
