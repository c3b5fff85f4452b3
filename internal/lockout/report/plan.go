package report

import (
	"slices"

	"github.com/narthex-dev/narthex/internal/lockout/cure"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

var sealLimits = []string{
	"Whoever may create pods in that namespace can create more copies of the exact pod. A copy of a DaemonSet's pod can run on any node.",
	"A seal fixes the names of images, ConfigMaps and Secrets, not their contents.",
	"The webhook is skipped while it is healthy too. To ask it again, run: narthex seal --prune",
	"Only creation is sealed. Changes to the pod still go to the webhook.",
}

// Plan describes a cure and what it gives up.
func Plan(plan *cure.Plan) []byte {
	var p page
	section := func(heading string, lines []string) {
		if len(lines) > 0 {
			p.heading("%s", heading)
		}
		for _, line := range lines {
			p.line(2, "- %s", line)
		}
	}
	switch {
	case !plan.Cured():
		text, _ := Text(plan.After) // it cannot fail
		p.WriteString("There is no safe cure.\n\n" + string(text))
	case len(plan.Subjects()) == 0:
		p.line(0, "Nothing to change. %s", headline(plan.After))
	default:
		p.line(0, "With these changes the verdict is %s", headline(plan.After))
	}
	for i, c := range plan.Exemptions {
		p.heading("%d. Skip, for %s:", i+1, c.Covers)
		for _, webhook := range c.Webhooks {
			p.line(3, "- %s%s", webhook, at(webhook.Position))
		}
		if c.GivesUp != "" {
			p.line(3, "Given up: %s", c.GivesUp)
		}
	}
	section("Dropped:", plan.Dropped)
	section("Not sealed:", plan.Obstacles)
	section("Notes:", plan.Notes)
	if slices.ContainsFunc(plan.Exemptions, func(c cure.Exemption) bool { return c.GivesUp == "" }) {
		section("What a seal still trusts:", sealLimits)
	}
	if plan.After.Verdict == simulate.Unknown {
		p.heading("The verdict is still unknown, and no seal can change that. For the reasons, run: narthex check")
	}
	return []byte(p.String())
}
