package lockout

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

func sentence(format string, args ...any) string {
	text := fmt.Sprintf(format, args...)
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + text[size:] + "."
}

var plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._:-]*$`)

// kubectlName is for a command that someone will paste into a shell.
func (o *object) kubectlName() string {
	name := o.Name
	if !plainName.MatchString(name) {
		name = "-- '" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	return strings.ToLower(o.Kind) + " " + name
}

// stepOf describes w, with every webhook among all that stops the same write for the same reason.
func stepOf(w wait, all []wait) Step {
	step := Step{From: w.from.Subject, To: w.on.Subject, Needs: w.need.why}
	needs := "needs"
	if w.need.maybe {
		needs = "may need"
	}
	if w.need.write == nil {
		step.Message = sentence("%s %s %s, from %s", w.from, needs, w.need.why, w.on)
		return step
	}
	step.Needs = "to " + w.need.write.purpose
	for _, other := range all {
		if other.need == w.need && other.hit != nil && (other.on == w.on || w.delay > 0 && other.delay > 0) {
			step.Webhooks = append(step.Webhooks, other.hit.blocker())
		}
	}
	switch {
	case w.delay > 0:
		step.Message = sentence("%s %s %s within %s, but if calls to dead webhooks hang, they take %s; one goes to %s",
			w.from, needs, step.Needs, w.need.write.deadline, w.delay, w.on)
	case w.hit != nil && w.hit.maybe:
		step.Message = sentence("%s %s %s, which may take an answer from %s, depending on the requester's rights",
			w.from, needs, step.Needs, w.on)
	default:
		step.Message = sentence("%s %s %s, which takes a yes from %s", w.from, needs, step.Needs, w.on)
	}
	return step
}

func (h *hit) blocker() Blocker {
	rule := h.Rules[h.rule]
	operations := make([]string, len(rule.Operations))
	for i, operation := range rule.Operations {
		operations[i] = string(operation)
	}
	return Blocker{
		Name:              h.Name,
		Place:             h.Place,
		Configuration:     h.configuration.Ref,
		FailurePolicy:     string(*h.FailurePolicy),
		TimeoutSeconds:    *h.TimeoutSeconds,
		Rule:              strings.Join(operations, ", ") + " of " + enumerate(rule.Resources, 6),
		NamespaceSelector: h.selectors.namespace.String(),
		ObjectSelector:    h.selectors.object.String(),
	}
}
