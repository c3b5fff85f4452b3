// Package compile compiles the chain into the API server's own admission policies, so that new
// pods are mutated and checked with no webhook. It does no I/O.
//
// One mutation makes all the edits. One validation works them out again on the final pod, as
// the webhook does, and so also gives the refusals: a mutation has no way to word one.
package compile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	nodev1 "k8s.io/api/node/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/scope"
	"github.com/narthex-dev/narthex/internal/policy"
)

// mostSteps bounds the expressions. The server tries every compiled policy on a pod, where the webhook has an index.
const mostSteps = 64

// Target is the cluster to compile for.
type Target struct {
	// MutatingVersion is v1 or v1beta1. It is empty if MutatingAdmissionPolicy is not served.
	MutatingVersion string
	RuntimeClasses  []*nodev1.RuntimeClass
	// DefaultPriorityClass is empty if the cluster has none.
	DefaultPriorityClass string
	Now                  time.Time
}

// Placement says where a policy runs for new pods.
type Placement struct {
	Policy   string
	InServer bool
	// SetsLabels is true of a policy in the server whose labels may break a controller's selector, which only the webhook can read.
	SetsLabels bool
	// Reason says why it does not run in the server.
	Reason string
}

// Split is a chain, divided between the server and the webhook.
type Split struct {
	// Placements has an entry for each policy, in running order.
	Placements []Placement

	chain    *policy.Chain
	target   Target
	inServer []*policy.Policy
}

// SplitChain puts the longest prefix of the mutations in the server. Checks have no order, so a
// policy that only checks neither ends that prefix nor has to be in it.
func SplitChain(chain *policy.Chain, target Target) *Split {
	target.RuntimeClasses = slices.DeleteFunc(slices.Clone(target.RuntimeClasses), func(c *nodev1.RuntimeClass) bool {
		return c.Scheduling == nil || len(c.Scheduling.NodeSelector)+len(c.Scheduling.Tolerations) == 0
	})
	slices.SortFunc(target.RuntimeClasses, func(a, b *nodev1.RuntimeClass) int { return strings.Compare(a.Name, b.Name) })
	s := &Split{chain: chain, target: target}
	ended, steps := "", 0
	for _, p := range chain.Policies() {
		alone, mutates, err := s.try(p)
		switch {
		case err != nil:
		case mutates && target.MutatingVersion == "":
			err = errors.New("it mutates, and the API server does not serve MutatingAdmissionPolicy")
		case mutates && ended != "":
			err = fmt.Errorf("its edits come after those of the policy %q, which runs in the webhook", ended)
		case steps+len(p.Sources()) > mostSteps:
			err = fmt.Errorf("at most %d steps are compiled", mostSteps)
		default:
			_, err = s.write(append(slices.Clip(s.inServer), p), nil, nil)
		}
		placement := Placement{Policy: p.Name, InServer: err == nil}
		if err == nil {
			s.inServer = append(s.inServer, p)
			steps += len(p.Sources())
			placement.SetsLabels = alone.setsLabels
		} else if placement.Reason = err.Error(); mutates && ended == "" {
			ended = p.Name
		}
		s.Placements = append(s.Placements, placement)
	}
	return s
}

// try compiles a policy by itself. One that fails may mutate if any step can.
func (s *Split) try(p *policy.Policy) (alone written, mutates bool, err error) {
	mayMutate := slices.ContainsFunc(p.Sources(), func(step policy.StepSource) bool { return step.Mutation != nil })
	switch {
	case s.target.Now.Before(p.SuspendedUntil):
		return alone, false, errors.New("it is suspended")
	case p.Mode == v1alpha1.ModeWarn:
		return alone, false, errors.New("it only warns, which needs no answer from Narthex")
	case len(p.Problems) > 0:
		return alone, true, errors.New("it is invalid")
	case p.Scope.Reads(scope.Tenant):
		return alone, mayMutate, errTenantLabels
	}
	if alone, err = s.write([]*policy.Policy{p}, nil, nil); err != nil {
		return alone, mayMutate, err
	}
	return alone, alone.patch != "", nil
}

var errTenantLabels = errors.New("the API server cannot read a Tenant's labels")

// InServer names the policies that run there, in order.
func (s *Split) InServer() (names []string) {
	for _, p := range s.inServer {
		names = append(names, p.Name)
	}
	return names
}
