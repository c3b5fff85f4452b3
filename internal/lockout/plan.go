package lockout

import (
	"cmp"
	"maps"
	"regexp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
)

// searchBudget bounds the moves that are compared. Past it only the cheapest is followed.
const searchBudget = 20_000

// skip lets one write of a part past one webhook.
type skip struct {
	part  *part
	write *write
	gate  *gate
}

// cost has these counts, and is compared in their order.
type cost [4]int

const (
	skippedInjectors = iota
	exemptedParts
	addedConditions
	skippedMutations
)

// plan is a set of skips with which everything comes up.
type plan struct {
	skips []skip
	cost  cost
}

func (p *plan) cheaperThan(other *plan) bool { return slices.Compare(p.cost[:], other.cost[:]) < 0 }

func (p *plan) and(other *plan) *plan {
	sum := &plan{skips: slices.Concat(p.skips, other.skips)}
	for i := range sum.cost {
		sum.cost[i] = p.cost[i] + other.cost[i]
	}
	return sum
}

var injectorWords = regexp.MustCompile(`(?i)inject|sidecar`)

// injects goes by what the webhook's authors call it. A pod that misses its
// sidecar may start and still not work.
func (w *webhook) injects() bool {
	service := ptr.Deref(w.ClientConfig.Service, admissionv1.ServiceReference{})
	return w.mutating() && injectorWords.MatchString(w.Name+" "+w.configuration.Name+" "+service.Name+" "+ptr.Deref(service.Path, ""))
}

// planner searches for the cheapest plan. Each move starts one stuck part by
// skipping whatever is in its way at that point of the recovery.
type planner struct {
	*graph
	// unsealable holds the workloads whose pods may not be sealed.
	unsealable map[Ref]string
	exemptable map[*write]bool
	known      map[string]*plan
	compared   int
}

// plan returns nil if no safe cure exists. It also cures what only may be needed, if it can.
func (g *graph) plan(unsealable map[Ref]string) (best *plan, proven bool) {
	for _, w := range []weather{{hanging: true, cautious: true, trusting: true}, {hanging: true}} {
		p := &planner{graph: g, unsealable: unsealable, exemptable: map[*write]bool{}, known: map[string]*plan{}}
		if best = p.best(g.simulate(w)); best != nil {
			return best, p.compared <= searchBudget
		}
	}
	return nil, true
}

func (p *planner) best(r *run) (best *plan) {
	if len(r.down()) == 0 {
		return &plan{}
	}
	key := make([]byte, len(p.parts))
	for i, each := range p.parts {
		if r.up[each] {
			key[i] = 1
		}
	}
	if best, seen := p.known[string(key)]; seen {
		return best
	}
	var moves []*plan
	for _, stuck := range r.knot() {
		if move := p.move(r, stuck); move != nil {
			moves = append(moves, move)
		}
	}
	slices.SortStableFunc(moves, func(a, b *plan) int { return slices.Compare(a.cost[:], b.cost[:]) })
	for _, move := range moves {
		p.compared++
		if best != nil && (p.compared > searchBudget || !move.cheaperThan(best)) {
			break
		}
		rest := p.best(r.with(move.skips[0].part))
		if rest == nil {
			break // a move closes no door, so no other would do better
		}
		if whole := move.and(rest); best == nil || whole.cheaperThan(best) {
			best = whole
		}
	}
	p.known[string(key)] = best
	return best
}

func (r *run) with(started *part) *run {
	next := &run{
		weather: r.weather,
		up:      maps.Clone(r.up),
		stuck:   slices.DeleteFunc(slices.Clone(r.stuck), func(p *part) bool { return p == started }),
	}
	next.up[started] = true
	next.settle()
	return next
}

// knot returns stuck parts that all wait for each other and for nothing else. One
// of them must be helped, and nothing outside changes what that costs.
func (r *run) knot() []*part {
	waitsFor, awaitedBy := map[*part][]*part{}, map[*part][]*part{}
	reached := r.down()
	for i := 0; i < len(reached); i++ {
		for _, w := range r.allWaits(reached[i]) {
			if w.on == nil || r.deadEnd(w.on) {
				continue
			}
			if awaitedBy[w.on] == nil && !slices.Contains(reached, w.on) {
				reached = append(reached, w.on)
			}
			waitsFor[w.from] = append(waitsFor[w.from], w.on)
			awaitedBy[w.on] = append(awaitedBy[w.on], w.from)
		}
	}
	// As in Kosaraju's algorithm, the last root of a search against the edges is in such a set.
	var root *part
	seen := map[*part]bool{}
	for _, p := range reached {
		if len(spread(p, awaitedBy, seen)) > 0 {
			root = p
		}
	}
	return spread(root, waitsFor, map[*part]bool{})
}

// spread returns the parts not yet seen that start leads to.
func spread(start *part, edges map[*part][]*part, seen map[*part]bool) (found []*part) {
	for queue := []*part{start}; len(queue) > 0; queue = queue[1:] {
		if p := queue[0]; !seen[p] {
			seen[p] = true
			found = append(found, p)
			queue = append(queue, edges[p]...)
		}
	}
	return found
}

// move returns the skips that start stuck now, or nil if skips cannot.
func (p *planner) move(r *run, stuck *part) *plan {
	move := &plan{cost: cost{exemptedParts: 1}}
	for _, n := range stuck.needs {
		for {
			waits := slices.Collect(r.waits(stuck, &n))
			if len(waits) == 0 {
				break
			}
			next, ok := p.nextToSkip(r, waits)
			if !ok {
				return nil
			}
			move.skips = append(move.skips, skip{stuck, n.write, next.gate})
			move.cost[addedConditions]++
			if next.injects() && n.write.createsPod() {
				move.cost[skippedInjectors]++
			}
			if next.mutating() {
				move.cost[skippedMutations]++
			}
			n.hits = slices.DeleteFunc(slices.Clone(n.hits), func(h hit) bool { return h.gate == next.gate })
		}
	}
	if len(move.skips) == 0 {
		return nil
	}
	return move
}

// nextToSkip takes the webhooks that refuse a write, and then the slowest of those that
// only delay it. One that never comes up wants repair, not a way around it.
func (p *planner) nextToSkip(r *run, waits []wait) (next hit, ok bool) {
	incurable := func(w wait) bool { return w.hit == nil || w.on == nil || r.deadEnd(w.on) }
	if slices.ContainsFunc(waits, func(w wait) bool { return incurable(w) && w.delay == 0 }) ||
		!p.mayExempt(waits[0].from, waits[0].need.write) {
		return hit{}, false
	}
	if waits = slices.DeleteFunc(waits, incurable); len(waits) == 0 {
		return hit{}, false
	}
	late := func(w wait) int {
		if w.hit.injects() {
			return 1
		}
		return 0
	}
	return *slices.MinFunc(waits, func(a, b wait) int {
		return cmp.Or(cmp.Compare(a.delay, b.delay), late(a)-late(b), cmp.Compare(*b.hit.TimeoutSeconds, *a.hit.TimeoutSeconds))
	}).hit, true
}

func (p *planner) mayExempt(stuck *part, w *write) bool {
	may, known := p.exemptable[w]
	if !known {
		_, may = p.cluster.exempt(stuck, w)
		may = may && (!w.createsPod() || p.unsealable[stuck.Ref] == "")
		p.exemptable[w] = may
	}
	return may
}
