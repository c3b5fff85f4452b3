package lockout

import (
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
)

// weather is how the things that the objects leave open turn out.
type weather struct {
	// hanging makes calls to dead webhooks time out instead of failing at once.
	hanging bool
	// cautious counts every doubt against the cluster.
	cautious bool
	// trusting makes an exception for backends that cannot be seen.
	trusting bool
	// fresh is a new install or a restore.
	fresh bool
}

// run is one recovery, played until nothing more comes up.
type run struct {
	weather
	up map[*part]bool
	// waves is the order in which parts came up.
	waves [][]*part
	stuck []*part
}

func (g *graph) simulate(w weather) *run {
	r := &run{weather: w, up: map[*part]bool{}, stuck: slices.Clone(g.parts)}
	r.settle()
	return r
}

func (r *run) settle() {
	for {
		var wave []*part
		r.stuck = slices.DeleteFunc(r.stuck, func(p *part) bool {
			ready := r.canStart(p)
			if ready {
				wave = append(wave, p)
			}
			return ready
		})
		if len(wave) == 0 {
			return
		}
		for _, p := range wave {
			r.up[p] = true
		}
		r.waves = append(r.waves, wave)
	}
}

func (r *run) answers(p *part) bool { return p.survives || r.up[p] }

func (r *run) deadEnd(p *part) bool {
	return p.broken != "" || p.doubt != "" && r.cautious && !r.trusting
}

func (r *run) canStart(p *part) bool {
	if r.deadEnd(p) {
		return false
	}
	for i := range p.needs {
		for range r.waits(p, &p.needs[i]) {
			return false
		}
	}
	return true
}

// wait is one reason that a part is not up.
type wait struct {
	from, on *part
	need     *need
	// hit is the webhook in the way of a write.
	hit *hit
	// delay is set when the write fails only because dead webhooks take too long.
	delay time.Duration
}

// waits yields what keeps one need of p from being met.
func (r *run) waits(p *part, n *need) func(func(wait) bool) {
	return func(yield func(wait) bool) {
		if n.maybe && !r.cautious || n.freshOnly && !r.fresh || slices.ContainsFunc(n.anyOf, r.answers) {
			return
		}
		for _, others := range [][]*part{n.anyOf, n.denials} {
			for _, other := range others {
				if !yield(wait{from: p, on: other, need: n}) {
					return
				}
			}
		}
		delay := r.delay(n)
		for i := range n.hits {
			h := &n.hits[i]
			w := wait{from: p, on: h.backend, need: n, hit: h}
			switch {
			case h.maybe && !r.cautious:
				continue
			case h.refusal != nil:
				w.on = nil
			case r.answers(h.backend):
				continue
			case *h.FailurePolicy == admissionv1.Fail:
			case delay >= n.write.deadline:
				w.delay = delay
			default:
				continue
			}
			if !yield(w) {
				return
			}
		}
	}
}

// delay is how long the dead webhooks hold a write: mutating ones take turns,
// and validating ones wait together.
func (r *run) delay(n *need) time.Duration {
	if !r.hanging {
		return 0
	}
	var mutating, validating int32
	for _, h := range n.hits {
		switch {
		case r.answers(h.backend) || h.maybe && !r.cautious:
		case !h.mutating():
			validating = max(validating, *h.TimeoutSeconds)
		case ptr.Deref(h.ReinvocationPolicy, "") == admissionv1.IfNeededReinvocationPolicy:
			mutating += 2 * *h.TimeoutSeconds
		default:
			mutating += *h.TimeoutSeconds
		}
	}
	return time.Duration(mutating+validating) * time.Second
}

func (r *run) allWaits(p *part) (waits []wait) {
	for i := range p.needs {
		waits = slices.AppendSeq(waits, r.waits(p, &p.needs[i]))
	}
	return waits
}

// finish adds the workloads and Services that nothing waits for to each run. Only a webhook
// that stays down in some run, or whose conditions could fail, can stop one.
func (g *graph) finish(runs ...*run) (others int) {
	relevant := slices.DeleteFunc(slices.Clone(g.gates), func(gate *gate) bool {
		canRefuse := len(gate.MatchConditions) > 0 && *gate.FailurePolicy == admissionv1.Fail
		return !canRefuse && !slices.ContainsFunc(runs, func(r *run) bool { return !r.answers(gate.backend) })
	})
	webhooks := newMatcher(g.namespaces, relevant)
	judge := func(p *part) {
		for _, r := range runs {
			if !r.canStart(p) {
				r.stuck = append(r.stuck, p)
			}
		}
	}
	for _, w := range g.workloads {
		if !w.restarts() || g.byRef[w.Ref] != nil {
			continue
		}
		others++
		p := &part{Subject: w.Subject, workload: w, essential: true}
		g.describeWorkload(p, false)
		if len(relevant)+len(g.policies) > 0 {
			p.needWrites(g.cluster.writesOf(w)...)
			g.match(p, webhooks)
		}
		judge(p)
	}
	for _, s := range inOrder(g.cluster.services) {
		if g.byRef[s.Ref] == nil && len(s.spec.Selector) > 0 && len(relevant)+len(g.policies) > 0 {
			p := &part{Subject: s.Subject, essential: true}
			p.needWrites(s.writes()...)
			g.match(p, webhooks)
			judge(p)
		}
	}
	return others
}

// down lists what should have come up and did not. A Service counts if it has pods
// that it cannot publish; otherwise its workload says it all.
func (r *run) down() []*part {
	return slices.DeleteFunc(slices.Clone(r.stuck), func(p *part) bool {
		return !p.essential && !slices.ContainsFunc(p.servers, r.answers)
	})
}
