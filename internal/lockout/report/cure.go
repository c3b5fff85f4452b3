package report

import (
	"slices"

	"github.com/narthex-dev/narthex/internal/lockout"
)

var trusted = []string{
	"Whoever may create pods in that namespace can make more copies of the exact pod; of a DaemonSet's, on any node.",
	"It holds the names of images, ConfigMaps and Secrets, not their contents.",
	"The webhook is skipped while it is healthy too. To ask it again, run: narthex seal --prune",
	"Only creation is sealed. Changes to the pod still go to the webhook.",
}

// Prescription describes a cure and what it gives up.
func Prescription(cure *lockout.Prescription) []byte {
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
	case !cure.Cured():
		text, _ := Text(cure.After) // it cannot fail
		p.WriteString("There is no safe cure.\n\n" + string(text))
	case len(cure.Subjects()) == 0:
		p.line(0, "Nothing to change. %s", headline(cure.After))
	default:
		p.line(0, "With these changes the verdict is %s", headline(cure.After))
	}
	for i, c := range cure.Cures {
		p.heading("%d. Skip, for %s:", i+1, c.Covers)
		for _, webhook := range c.Webhooks {
			p.line(3, "- %s%s", webhook, at(webhook.Place))
		}
		if c.GivesUp != "" {
			p.line(3, "Given up: %s", c.GivesUp)
		}
	}
	section("Dropped:", cure.Dropped)
	section("Not sealed:", cure.Obstacles)
	section("Notes:", cure.Notes)
	if slices.ContainsFunc(cure.Cures, func(c lockout.Cure) bool { return c.GivesUp == "" }) {
		section("What a seal still trusts:", trusted)
	}
	if cure.After.Verdict == lockout.Unknown {
		p.heading("No seal settles what cannot be seen. For what that is, run: narthex check")
	}
	return []byte(p.String())
}
