package simulate

import (
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/prose"
)

// checkEmptyRules reports the fail-closed webhooks that have no rules in a manifest, because a controller probably
// writes their rules at run time. A live cluster already shows the final rules.
func checkEmptyRules(a *analysis) (findings []Finding) {
	for _, w := range a.webhooks {
		subject := w.Subject()
		if len(w.Rules) == 0 && w.Configuration.FromFile() && w.FailsClosed() && !a.assumptions.has(subject.Ref, model.BlocksNothing) {
			findings = append(findings, Finding{
				Level: Unknown, Kind: "no-rules", Subject: subject, Next: suggestAssumption(subject.Ref, model.BlocksNothing),
				Message: prose.Sentence("the %s fails closed and has no rules yet, so something writes them at run time", subject),
			})
		}
	}
	return findings
}
