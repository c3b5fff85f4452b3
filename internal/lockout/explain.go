package lockout

import (
	"cmp"
	"slices"
	"strings"
)

// explanation finds the causes of a failed run: its loops and its dead ends.
type explanation struct {
	*run
	level    Verdict
	waiting  map[*part][]wait
	covered  map[*part]bool
	findings []Finding
}

func (r *run) explain(level Verdict) []Finding {
	e := &explanation{run: r, level: level, waiting: map[*part][]wait{}, covered: map[*part]bool{}}
	// Only what holds up an essential part is a cause.
	reached, awaited, refusing := r.down(), map[*part]bool{}, map[*gate]bool{}
	for i := 0; i < len(reached); i++ {
		p := reached[i]
		for n := range p.needs {
			for w := range r.waits(p, &p.needs[n]) {
				switch {
				case w.on == nil && !refusing[w.hit.gate]:
					refusing[w.hit.gate] = true
					e.addRefusal(w)
				case w.on != nil && !awaited[w.on]:
					awaited[w.on] = true
					reached = append(reached, w.on)
					if r.deadEnd(w.on) {
						e.addDeadEnd(w)
					}
				}
			}
		}
	}
	// Every loop passes through something that others wait for, and most through a Service.
	slices.SortStableFunc(reached, func(a, b *part) int { return cmp.Compare(len(b.servers), len(a.servers)) })
	for _, p := range reached {
		if awaited[p] && !e.covered[p] {
			e.addLoop(e.shortestLoop(p))
		}
	}
	return e.findings
}

func (e *explanation) waitsOf(p *part) []wait {
	waits, known := e.waiting[p]
	if !known {
		waits = e.allWaits(p)
		e.waiting[p] = waits
	}
	return waits
}

// shortestLoop returns the waits that lead from start back to it, or nil.
func (e *explanation) shortestLoop(start *part) []wait {
	via := map[*part]wait{}
	for queue := []*part{start}; len(queue) > 0; queue = queue[1:] {
		for _, w := range e.waitsOf(queue[0]) {
			if _, seen := via[w.on]; seen || w.on == nil {
				continue
			}
			via[w.on] = w
			queue = append(queue, w.on)
			if w.on != start {
				continue
			}
			loop := []wait{w}
			for loop[0].from != start {
				loop = slices.Insert(loop, 0, via[loop[0].from])
			}
			return loop
		}
	}
	return nil
}

func (e *explanation) addLoop(loop []wait) {
	if loop == nil {
		return
	}
	// A reader wants to start from a blocked write.
	first := max(0, slices.IndexFunc(loop, func(w wait) bool { return w.hit != nil }))
	loop = slices.Concat(loop[first:], loop[:first])
	f := Finding{Level: e.level, Kind: "loop", Subject: loop[0].from.Subject}
	var members []string
	for _, w := range loop {
		e.covered[w.from], f.Steps = true, append(f.Steps, stepOf(w, e.waitsOf(w.from)))
		if w.from.essential {
			members = append(members, w.from.String())
		}
		if w.delay > 0 {
			f.Kind = "timeouts"
		}
		if w.need.maybe {
			f.Next = vouchAdvice(w.from.Subject, NeedsNothingElse)
		}
	}
	f.Message = sentence("%s wait for each other", strings.Join(members, " and "))
	if len(members) < 2 {
		f.Message = sentence("%s waits for itself", f.Subject)
	}
	if h := loop[0].hit; h != nil && f.Next == "" {
		f.Next = "Let this one request past the webhook, and no other: narthex seal --apply"
		if h.configuration.fromFile {
			f.Next = "Let this one request past the webhook, and no other: run narthex seal with the same -f flags"
		}
	}
	e.findings = append(e.findings, f)
}

func (e *explanation) addDeadEnd(w wait) {
	f := Finding{
		Level: e.level, Kind: "dead-end", Subject: w.on.Subject, Steps: []Step{stepOf(w, e.waitsOf(w.from))},
		Message: sentence("%s is in the way and never comes up: %s", w.on, w.on.broken),
	}
	switch {
	case w.on.broken == "":
		f.Kind = "unseen-backend"
		f.Message = sentence("%s must be up: %s", w.on, w.on.doubt)
		f.Next = vouchAdvice(w.on.Subject, StaysUp)
	case w.hit != nil:
		f.Next = "Repair it, or if the webhook is left over: kubectl delete " + w.hit.configuration.kubectlName()
	case len(w.need.denials) > 0:
		f.Kind, f.Message = "policy-parameter", sentence("%s denies what it matches: %s", w.on, w.on.broken)
		f.Next = "Create the parameter, or: kubectl delete " + (&object{Subject: w.on.Subject}).kubectlName()
	}
	e.findings = append(e.findings, f)
}

func (e *explanation) addRefusal(w wait) {
	w.on = &part{Subject: w.hit.subject()}
	e.findings = append(e.findings, Finding{
		Level: e.level, Kind: "condition-error", Subject: w.on.Subject, Steps: []Step{stepOf(w, []wait{w})},
		// The error quotes the whole expression, which for a seal is pages long.
		Message: sentence("a match condition of the %s fails, which refuses the request: %s", w.on, lastClause(w.hit.refusal)),
		Next:    "Guard the expression with has(): kubectl edit " + w.hit.configuration.kubectlName(),
	})
}

func lastClause(err error) string {
	const marker = "resulted in error: "
	text := err.Error()
	if i := strings.LastIndex(text, marker); i >= 0 {
		text = text[i+len(marker):]
	}
	first, _, _ := strings.Cut(text, "\n")
	return first
}

// explainFresh reports as warnings the loops that only a new install or a restore has.
func (r *run) explainFresh() []Finding {
	findings := r.explain(Warning)
	for i := range findings {
		findings[i].Kind = "install-loop"
		findings[i].Next = "Install or restore the issuer and the Secret before the webhook configuration."
		findings[i].Message += " That is so only at a first install or a restore, when the Secret is missing."
	}
	return findings
}
