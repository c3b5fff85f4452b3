package report

import (
	"fmt"
	"strings"

	"github.com/narthex-dev/narthex/internal/lockout"
)

// picture is the graph with each Service folded into the arrows that pass through it.
type picture struct {
	boxes  []lockout.Ref
	arrows []arrow
}

type arrow struct {
	from, to int
	label    []string
}

func draw(r *lockout.Result) picture {
	steps, servers := r.Graph(), map[lockout.Ref][]lockout.Ref{}
	for _, step := range steps {
		if step.From.Kind == "Service" {
			servers[step.From.Ref] = append(servers[step.From.Ref], step.To.Ref)
		}
	}
	var p picture
	places, drawn := map[lockout.Ref]int{}, map[[2]int]bool{}
	box := func(ref lockout.Ref) int {
		if _, known := places[ref]; !known {
			places[ref] = len(p.boxes)
			p.boxes = append(p.boxes, ref)
		}
		return places[ref]
	}
	for _, step := range steps {
		if step.From.Kind == "Service" && len(step.Webhooks) == 0 {
			continue
		}
		label, targets := []string{"needs " + step.Needs}, servers[step.To.Ref]
		for _, w := range step.Webhooks {
			label = append(label, w.Name)
		}
		if len(targets) == 0 {
			targets = []lockout.Ref{step.To.Ref}
		}
		for _, target := range targets {
			if ends := [2]int{box(step.From.Ref), box(target)}; !drawn[ends] {
				drawn[ends] = true
				p.arrows = append(p.arrows, arrow{from: ends[0], to: ends[1], label: label})
			}
		}
	}
	for _, wave := range r.StartOrder {
		for _, s := range wave {
			if s.Kind != "" {
				box(s.Ref)
			}
		}
	}
	return p
}

func colour(verdict lockout.Verdict) string {
	return map[lockout.Verdict]string{
		lockout.Locks: "#b42318", lockout.AtRisk: "#b54708", lockout.Unknown: "#475467", lockout.Recovers: "#067647",
	}[verdict]
}

// DOT returns the graph for Graphviz.
func DOT(r *lockout.Result) ([]byte, error) {
	quote := func(lines ...string) string {
		escaped := make([]string, len(lines))
		for i, line := range lines {
			escaped[i] = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace(Printable(line))
		}
		return `"` + strings.Join(escaped, `\n`) + `"`
	}
	out := fmt.Appendf(nil, "digraph narthex {\n  label=%s; labelloc=t;\n  node [shape=box]; edge [color=%s];\n",
		quote(headline(r)), quote(colour(r.Verdict)))
	p := draw(r)
	for i, ref := range p.boxes {
		out = fmt.Appendf(out, "  n%d [label=%s];\n", i, quote(ref.String()))
	}
	for _, a := range p.arrows {
		out = fmt.Appendf(out, "  n%d -> n%d [label=%s];\n", a.from, a.to, quote(a.label...))
	}
	return append(out, "}\n"...), nil
}
