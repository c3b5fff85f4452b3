package simulate

import (
	"slices"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// Prerequisites are the needs that a control plane cannot see, such as a pod's need for the pod network.
// A drill takes these from the simulation, and finds out the rest by itself.
type Prerequisites struct {
	// Needs has groups for each workload or Service. It can start once each of its groups has a member that is up.
	Needs map[model.Ref][][]model.Ref
	// Backends is keyed by configuration, and then by the webhook's name.
	Backends map[model.Ref]map[string]Backend
}

// Backend says when a webhook answers: never if it is Broken, always if Port is nil, and otherwise while that port
// has a ready pod.
type Backend struct {
	Port   *model.ServicePort
	Broken bool
}

// Prerequisites returns the certain needs of every workload and of every webhook's Service.
func (g *Graph) Prerequisites() Prerequisites {
	found := Prerequisites{Needs: map[model.Ref][][]model.Ref{}, Backends: map[model.Ref]map[string]Backend{}}
	for _, w := range g.webhooks {
		backend := Backend{Broken: w.server.broken != ""}
		if len(w.server.backends) > 0 && !w.server.survives {
			port, _ := resolveAddress(g.cluster, *serviceAddress(w.ClientConfig)) // only a Service has backends
			backend.Port = &port
		}
		if found.Backends[w.Configuration.Ref] == nil {
			found.Backends[w.Configuration.Ref] = map[string]Backend{}
		}
		found.Backends[w.Configuration.Ref][w.Name] = backend
	}
	nodes := slices.Clone(g.nodes)
	for _, w := range g.workloads {
		if g.byRef[w.Ref] == nil && w.Restarts() {
			n := &Node{Subject: w.Subject, Workload: w}
			g.addPlacementNeeds(n)
			nodes = append(nodes, n)
		}
	}
	for _, n := range nodes {
		for _, need := range n.Needs {
			if g.isPrerequisite(n, need) {
				group := make([]model.Ref, len(need.anyOf))
				for i, other := range need.anyOf {
					group[i] = other.Ref
				}
				found.Needs[n.Ref] = append(found.Needs[n.Ref], group)
			}
		}
	}
	return found
}

func (g *Graph) isPrerequisite(n *Node, need Need) bool {
	// The control plane sees for itself whether a Service has a ready pod.
	if len(need.anyOf) == 0 || need.uncertain || need.installOnly || slices.Equal(need.anyOf, n.backends) {
		return false
	}
	return !slices.ContainsFunc(need.anyOf, func(other *Node) bool {
		return other == g.controllerManager || other == g.scheduler || other == g.newMachine || other.survives || other.unknown != ""
	})
}
