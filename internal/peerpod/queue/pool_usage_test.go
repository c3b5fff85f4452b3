package queue

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
	"github.com/narthex-dev/narthex/test/seeded"
)

type testPool struct {
	*poolUsage
	arrivals uint64
}

func withLimits(limits v1alpha1.VMLimits) *testPool {
	p := &testPool{poolUsage: newPoolUsage()}
	p.setPool(&v1alpha1.VMPool{Spec: v1alpha1.VMPoolSpec{Limits: limits}})
	return p
}

// addPod puts a pod in the namespace that is the first letter of its name. The namespaces a and b share a tenant.
func (p *testPool) addPod(name string, vcpus int64) {
	p.arrivals++
	p.setPod(podInfo{
		NamespacedName: types.NamespacedName{Namespace: name[:1], Name: name}, uid: types.UID(name), state: waiting, resourceVersion: p.arrivals,
		size: limit.Usage{VMs: 1, VCPUs: vcpus},
	}, map[string]string{"a": "t", "b": "t"}[name[:1]])
}

func (p *testPool) grantAll() (names []string) {
	for c := p.grantNext(time.Time{}); c != nil; c = p.grantNext(time.Time{}) {
		names = append(names, c.Name)
	}
	return names
}

func TestNamespacesAreServedRoundRobin(t *testing.T) {
	p := withLimits(v1alpha1.VMLimits{Total: new(int32(1))})
	for name := range strings.FieldsSeq("a1 a2 a3 a4 b1 c1 c2") {
		p.addPod(name, 1)
	}
	var order []string
	for granted := p.grantAll(); len(granted) > 0; granted = p.grantAll() {
		order = append(order, granted...)
		p.removePod(types.UID(granted[0]))
	}
	if got := strings.Join(order, " "); got != "a1 b1 c1 a2 c2 a3 a4" {
		t.Error(got)
	}
}

func TestSmallPodsDoNotStarveALargeOne(t *testing.T) {
	p := withLimits(v1alpha1.VMLimits{VCPUs: v1alpha1.SumLimits{Total: new(resource.MustParse("4"))}})
	p.addPod("a1", 2)
	p.addPod("b1", 99) // it can never fit, and must not block the others
	p.addPod("c1", 4)
	p.addPod("d1", 1)
	first, reason := p.grantAll(), p.waitReason(p.claims["d1"])
	p.removePod("a1")
	if got := fmt.Sprint(first, p.grantAll()); got != "[a1] [c1]" || !strings.Contains(reason, "4 vCPUs in total (limits.vcpus.total)") {
		t.Error(got, reason)
	}
}

func TestUsageMatchesARecount(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		bound := func() *int32 { return new(rapid.Int32Range(0, 5).Draw(t, "limit")) }
		limits := func() v1alpha1.VMLimits {
			return v1alpha1.VMLimits{Total: bound(), PerNamespace: bound(), PerTenant: bound()}
		}
		p := withLimits(limits())
		some := func(t *rapid.T) *claim {
			if len(p.claims) == 0 {
				t.Skip()
			}
			return p.claims[rapid.SampledFrom(slices.Sorted(maps.Keys(p.claims))).Draw(t, "pod")]
		}
		recount := func() limit.Tally {
			tally := limit.Tally{}
			for _, c := range p.claims {
				if c.state >= granted || len(c.vms) > 0 {
					tally.Add(c.scopes(), 1, limit.Usage{VMs: 1})
				}
			}
			return tally
		}
		t.Repeat(map[string]func(*rapid.T){
			"addPod": func(t *rapid.T) {
				p.addPod(fmt.Sprint(rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "namespace"), p.arrivals), 0)
			},
			"end":    func(t *rapid.T) { p.removePod(some(t).uid) },
			"limits": func(*rapid.T) { p.setPool(&v1alpha1.VMPool{Spec: v1alpha1.VMPoolSpec{Limits: limits()}}) },
			"VM": func(t *rapid.T) {
				if c := some(t); len(c.vms) > 0 {
					p.removeVM(c.uid, c.uid)
				} else if c.state >= granted {
					p.addVM(c.uid, c.uid, c.Namespace, c.tenant, c.size)
				}
			},
			"": func(t *rapid.T) {
				for before := recount(); ; before = recount() {
					c := p.grantNext(time.Time{})
					if c == nil {
						break
					}
					if exceeded := before.Check(p.pool, c.scopes(), c.size); exceeded != nil {
						t.Fatalf("%s was granted past %s", c.Name, exceeded)
					}
					queue := p.queues.byNamespace[c.Namespace]
					if queue != nil && slices.ContainsFunc(queue.claims, func(other *claim) bool { return other.resourceVersion < c.resourceVersion }) {
						t.Fatalf("%s jumped its queue", c.Name)
					}
				}
				for _, c := range p.claims {
					if c.state == waiting && recount().Check(p.pool, c.scopes(), c.size) == nil {
						t.Fatalf("%s waits although there is room", c.Name)
					}
				}
				if !maps.Equal(p.tally, recount()) {
					t.Fatalf("the tally is %v, and a recount gives %v", p.tally, recount())
				}
			},
		})
	})
}
