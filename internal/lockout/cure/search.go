package cure

import (
	"cmp"
	"regexp"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

// searchBudget limits how many moves are compared. After that the search follows only the cheapest.
const searchBudget = 20_000

// skip lets one write of a node bypass one webhook.
type skip struct {
	node    *simulate.Node
	write   *simulate.Write
	webhook *model.Webhook
}

// cost holds the counts below. Costs are compared count by count, in this order.
type cost [4]int

const (
	skippedInjectors = iota
	exemptedNodes
	addedConditions
	skippedMutations
)

// solution is a set of skips with its cost.
type solution struct {
	skips []skip
	cost  cost
}

func compareCost(a, b *solution) int { return slices.Compare(a.cost[:], b.cost[:]) }

func (s *solution) plus(other *solution) *solution {
	sum := &solution{skips: slices.Concat(s.skips, other.skips)}
	for i := range sum.cost {
		sum.cost[i] = s.cost[i] + other.cost[i]
	}
	return sum
}

// search looks for the cheapest solution in one scenario. Each move starts one stuck node, by skipping the webhooks
// that block it at that point of the recovery.
type search struct {
	cluster *model.Cluster
	// refused has the workloads whose pods must not be sealed.
	refused    map[model.Ref]bool
	exemptable map[*simulate.Write]bool
	// solved has the best solution from each state of the recovery, by Run.Key.
	solved   map[string]*solution
	compared int
}

// solve returns the cheapest skips with which everything in g comes up, or nil if there is no safe cure. It covers the
// uncertain needs too, if it can. optimal is false if the search ran out of budget.
func solve(c *model.Cluster, g *simulate.Graph, refused map[model.Ref]bool) (best *solution, optimal bool) {
	for _, scenario := range []simulate.Scenario{{CallsHang: true, UncertainNeeds: true}, {CallsHang: true}} {
		s := &search{cluster: c, refused: refused, exemptable: map[*simulate.Write]bool{}, solved: map[string]*solution{}}
		if best = s.best(g.Run(scenario)); best != nil {
			return best, s.compared <= searchBudget
		}
	}
	return nil, true
}

func (s *search) best(r *simulate.Run) (best *solution) {
	if len(r.Down()) == 0 {
		return &solution{}
	}
	key := r.Key()
	if best, seen := s.solved[key]; seen {
		return best
	}
	var moves []*solution
	for _, stuck := range r.InnermostCycle() {
		if move := s.move(r, stuck); move != nil {
			moves = append(moves, move)
		}
	}
	slices.SortStableFunc(moves, compareCost)
	for _, move := range moves {
		s.compared++
		if best != nil && (s.compared > searchBudget || compareCost(move, best) >= 0) {
			break
		}
		rest := s.best(r.WithStarted(move.skips[0].node))
		if rest == nil {
			break // starting a node never blocks another, so no other move leads to a solution either
		}
		if whole := move.plus(rest); best == nil || compareCost(whole, best) < 0 {
			best = whole
		}
	}
	s.solved[key] = best
	return best
}

// move returns the skips that start a stuck node now, or nil if skips cannot start it.
func (s *search) move(r *simulate.Run, stuck *simulate.Node) *solution {
	move := &solution{cost: cost{exemptedNodes: 1}}
	for _, need := range stuck.Needs {
		for {
			waits := slices.Collect(r.Waits(stuck, &need))
			if len(waits) == 0 {
				break
			}
			webhook := nextToSkip(r, waits)
			if webhook == nil || !s.mayExempt(stuck, need.Write) {
				return nil
			}
			move.skips = append(move.skips, skip{stuck, need.Write, webhook})
			move.cost[addedConditions]++
			if isInjector(webhook) && need.Write.CreatesPod() {
				move.cost[skippedInjectors]++
			}
			if webhook.Mutating() {
				move.cost[skippedMutations]++
			}
			need = need.Without(webhook)
		}
	}
	if len(move.skips) == 0 {
		return nil
	}
	return move
}

// nextToSkip picks a webhook that refuses the write, or else the slowest of those that only delay it. It returns nil
// if skips cannot end the waits. A webhook that never comes up is not skipped, because it needs to be repaired.
func nextToSkip(r *simulate.Run, waits []simulate.Wait) *model.Webhook {
	incurable := func(w simulate.Wait) bool { return w.Webhook() == nil || w.On == nil || r.NeverStarts(w.On) }
	if slices.ContainsFunc(waits, func(w simulate.Wait) bool { return incurable(w) && w.Delay == 0 }) {
		return nil
	}
	if waits = slices.DeleteFunc(waits, incurable); len(waits) == 0 {
		return nil
	}
	injectorsLast := func(w simulate.Wait) int {
		if isInjector(w.Webhook()) {
			return 1
		}
		return 0
	}
	return slices.MinFunc(waits, func(a, b simulate.Wait) int {
		return cmp.Or(cmp.Compare(a.Delay, b.Delay), injectorsLast(a)-injectorsLast(b),
			cmp.Compare(*b.Webhook().TimeoutSeconds, *a.Webhook().TimeoutSeconds))
	}).Webhook()
}

func (s *search) mayExempt(n *simulate.Node, w *simulate.Write) bool {
	may, known := s.exemptable[w]
	if !known {
		_, may = exemptionFor(s.cluster, n, w)
		may = may && (!w.CreatesPod() || !s.refused[n.Ref])
		s.exemptable[w] = may
	}
	return may
}

var injectorWords = regexp.MustCompile(`(?i)inject|sidecar`)

// isInjector recognises a sidecar injector by its names. Skipping one costs most, because a pod without its sidecar
// may start and still not work.
func isInjector(w *model.Webhook) bool {
	service := ptr.Deref(w.ClientConfig.Service, admissionv1.ServiceReference{})
	return w.Mutating() && injectorWords.MatchString(w.Name+" "+w.Configuration.Name+" "+service.Name+" "+ptr.Deref(service.Path, ""))
}
