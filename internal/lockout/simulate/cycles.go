package simulate

import "slices"

// InnermostCycle returns stuck nodes that all wait for each other, and for no other node that could come up.
// A cure must start one of them, and what it does elsewhere does not change the cost of that.
func (r *Run) InnermostCycle() []*Node {
	waitsFor, awaitedBy := map[*Node][]*Node{}, map[*Node][]*Node{}
	reached := r.Down()
	for i := 0; i < len(reached); i++ {
		for _, w := range r.allWaits(reached[i]) {
			if w.On == nil || r.NeverStarts(w.On) {
				continue
			}
			if awaitedBy[w.On] == nil && !slices.Contains(reached, w.On) {
				reached = append(reached, w.On)
			}
			waitsFor[w.from] = append(waitsFor[w.from], w.On)
			awaitedBy[w.On] = append(awaitedBy[w.On], w.from)
		}
	}
	// As in Kosaraju's algorithm, the last root of a search along the reversed edges is in such a set.
	var root *Node
	seen := map[*Node]bool{}
	for _, n := range reached {
		if len(reachable(n, awaitedBy, seen)) > 0 {
			root = n
		}
	}
	return reachable(root, waitsFor, map[*Node]bool{})
}

// reachable returns the nodes that can be reached from start and are not yet in seen, and adds them to it.
func reachable(start *Node, edges map[*Node][]*Node, seen map[*Node]bool) (found []*Node) {
	for queue := []*Node{start}; len(queue) > 0; queue = queue[1:] {
		if n := queue[0]; !seen[n] {
			seen[n] = true
			found = append(found, n)
			queue = append(queue, edges[n]...)
		}
	}
	return found
}

// shortestCycle returns the waits that lead from start back to it, or nil.
func shortestCycle(start *Node, waitsOf func(*Node) []Wait) []Wait {
	via := map[*Node]Wait{}
	for queue := []*Node{start}; len(queue) > 0; queue = queue[1:] {
		for _, w := range waitsOf(queue[0]) {
			if _, seen := via[w.On]; seen || w.On == nil {
				continue
			}
			via[w.On] = w
			queue = append(queue, w.On)
			if w.On != start {
				continue
			}
			cycle := []Wait{w}
			for cycle[0].from != start {
				cycle = slices.Insert(cycle, 0, via[cycle[0].from])
			}
			return cycle
		}
	}
	return nil
}
