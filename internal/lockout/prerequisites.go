package lockout

// Prerequisites are the needs that a control plane cannot see, such as a pod's
// network. A drill takes them from here, and finds out the rest by itself.
type Prerequisites struct {
	// Needs has, for a workload or Service, groups of which each must have one member up.
	Needs map[Ref][][]Ref
	// Backends is by configuration, and then by webhook.
	Backends map[Ref]map[string]Backend
}

// Backend is what answers for a webhook. With no Service it always does, unless it is Broken.
type Backend struct {
	Service *Ref
	Broken  bool
}

// Prerequisites returns those of the loss of every node.
func (c *Cluster) Prerequisites(o Options) Prerequisites {
	g := c.wholeLoss(o)
	found := Prerequisites{Needs: map[Ref][][]Ref{}, Backends: map[Ref]map[string]Backend{}}
	for _, gate := range g.gates {
		backend := Backend{Broken: gate.backend.broken != ""}
		if len(gate.backend.servers) > 0 && !gate.backend.survives {
			backend.Service = &gate.backend.Ref
		}
		if found.Backends[gate.configuration.Ref] == nil {
			found.Backends[gate.configuration.Ref] = map[string]Backend{}
		}
		found.Backends[gate.configuration.Ref][gate.Name] = backend
	}
	parts := g.parts
	for _, w := range g.workloads {
		if g.byRef[w.Ref] == nil && w.restarts() {
			parts = append(parts, &part{Subject: w.Subject, workload: w})
			g.describeWorkload(parts[len(parts)-1], false)
		}
	}
	for _, p := range parts {
		for _, n := range p.needs {
			var group []Ref
			for _, other := range n.anyOf {
				if other == g.controllers || other == g.scheduler || other == g.nodes || other.survives || other.doubt != "" {
					group = nil
					break
				}
				group = append(group, other.Ref)
			}
			if len(group) > 0 && !n.maybe && !n.freshOnly {
				found.Needs[p.Ref] = append(found.Needs[p.Ref], group)
			}
		}
	}
	return found
}

func (c *Cluster) wholeLoss(o Options) *graph {
	l, _ := c.lose(nil) // only a choice of nodes can be wrong
	return newGraph(c, l, newVouching(o.Assumptions), o.Now)
}
