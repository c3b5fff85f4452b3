package report

import (
	"fmt"
	"strings"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

// diagram is the dependency graph without its Services. An arrow to a Service goes to the workloads behind it.
type diagram struct {
	boxes  []model.Ref
	arrows []arrow
}

type arrow struct {
	from, to int
	label    []string
}

func newDiagram(r *simulate.Result) diagram {
	steps, servers := r.Dependencies(), map[model.Ref][]model.Ref{}
	for _, step := range steps {
		if step.From.Kind == "Service" {
			servers[step.From.Ref] = append(servers[step.From.Ref], step.To.Ref)
		}
	}
	var p diagram
	indexOf, drawn := map[model.Ref]int{}, map[[2]int]bool{}
	box := func(ref model.Ref) int {
		if _, known := indexOf[ref]; !known {
			indexOf[ref] = len(p.boxes)
			p.boxes = append(p.boxes, ref)
		}
		return indexOf[ref]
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
			targets = []model.Ref{step.To.Ref}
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

func colour(verdict simulate.Verdict) string {
	return map[simulate.Verdict]string{
		simulate.Locks: "#b42318", simulate.AtRisk: "#b54708", simulate.Unknown: "#475467", simulate.Recovers: "#067647",
	}[verdict]
}

// DOT returns the graph for Graphviz.
func DOT(r *simulate.Result) ([]byte, error) {
	quote := func(lines ...string) string {
		escaped := make([]string, len(lines))
		for i, line := range lines {
			escaped[i] = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;").Replace(Printable(line))
		}
		return `"` + strings.Join(escaped, `\n`) + `"`
	}
	out := fmt.Appendf(nil, "digraph narthex {\n  label=%s; labelloc=t;\n  node [shape=box]; edge [color=%s];\n",
		quote(headline(r)), quote(colour(r.Verdict)))
	p := newDiagram(r)
	for i, ref := range p.boxes {
		out = fmt.Appendf(out, "  n%d [label=%s];\n", i, quote(ref.String()))
	}
	for _, a := range p.arrows {
		out = fmt.Appendf(out, "  n%d -> n%d [label=%s];\n", a.from, a.to, quote(a.label...))
	}
	return append(out, "}\n"...), nil
}
