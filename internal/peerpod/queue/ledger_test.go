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

type testLedger struct {
	*ledger
	arrivals uint64
}

func withLimits(limits v1alpha1.VMLimits) *testLedger {
	l := &testLedger{ledger: newLedger()}
	l.setPool(&v1alpha1.VMPool{Spec: v1alpha1.VMPoolSpec{Limits: limits}})
	return l
}

// arrive puts a pod in the namespace that is the first letter of its name. Those of a and b share a tenant.
func (l *testLedger) arrive(name string, vcpus int64) {
	l.arrivals++
	l.observe(pod{
		NamespacedName: types.NamespacedName{Namespace: name[:1], Name: name}, uid: types.UID(name), stage: waiting, version: l.arrivals,
		size: limit.Usage{VMs: 1, VCPUs: vcpus},
	}, map[string]string{"a": "t", "b": "t"}[name[:1]])
}

func (l *testLedger) grantAll() (names []string) {
	for c := l.grant(time.Time{}); c != nil; c = l.grant(time.Time{}) {
		names = append(names, c.Name)
	}
	return names
}

func TestNamespacesTakeTurns(t *testing.T) {
	l := withLimits(v1alpha1.VMLimits{Total: new(int32(1))})
	for name := range strings.FieldsSeq("a1 a2 a3 a4 b1 c1 c2") {
		l.arrive(name, 1)
	}
	var order []string
	for granted := l.grantAll(); len(granted) > 0; granted = l.grantAll() {
		order = append(order, granted...)
		l.withdraw(types.UID(granted[0]))
	}
	if got := strings.Join(order, " "); got != "a1 b1 c1 a2 c2 a3 a4" {
		t.Error(got)
	}
}

func TestSmallPodsDoNotStarveALargeOne(t *testing.T) {
	l := withLimits(v1alpha1.VMLimits{VCPUs: v1alpha1.SumLimits{Total: new(resource.MustParse("4"))}})
	l.arrive("a1", 2)
	l.arrive("b1", 99) // it can never go, and must hold up nobody else
	l.arrive("c1", 4)
	l.arrive("d1", 1)
	first, reason := l.grantAll(), l.reason(l.claims["d1"])
	l.withdraw("a1")
	if got := fmt.Sprint(first, l.grantAll()); got != "[a1] [c1]" || !strings.Contains(reason, "4 vCPUs in total (limits.vcpus.total)") {
		t.Error(got, reason)
	}
}

func TestTheLedgerAgainstARecount(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		bound := func() *int32 { return new(rapid.Int32Range(0, 5).Draw(t, "limit")) }
		limits := func() v1alpha1.VMLimits {
			return v1alpha1.VMLimits{Total: bound(), PerNamespace: bound(), PerTenant: bound()}
		}
		l := withLimits(limits())
		some := func(t *rapid.T) *claim {
			if len(l.claims) == 0 {
				t.Skip()
			}
			return l.claims[rapid.SampledFrom(slices.Sorted(maps.Keys(l.claims))).Draw(t, "pod")]
		}
		recount := func() limit.Tally {
			tally := limit.Tally{}
			for _, c := range l.claims {
				if c.stage >= granted || len(c.vms) > 0 {
					tally.Add(c.scopes(), 1, limit.Usage{VMs: 1})
				}
			}
			return tally
		}
		t.Repeat(map[string]func(*rapid.T){
			"arrive": func(t *rapid.T) {
				l.arrive(fmt.Sprint(rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "namespace"), l.arrivals), 0)
			},
			"end":    func(t *rapid.T) { l.withdraw(some(t).uid) },
			"limits": func(*rapid.T) { l.setPool(&v1alpha1.VMPool{Spec: v1alpha1.VMPoolSpec{Limits: limits()}}) },
			"VM": func(t *rapid.T) {
				if c := some(t); len(c.vms) > 0 {
					l.removeVM(c.uid, c.uid)
				} else if c.stage >= granted {
					l.addVM(c.uid, c.uid, c.Namespace, c.tenant, c.size)
				}
			},
			"": func(t *rapid.T) {
				for before := recount(); ; before = recount() {
					c := l.grant(time.Time{})
					if c == nil {
						break
					}
					if breach := before.Breach(l.pool, c.scopes(), c.size); breach != nil {
						t.Fatalf("%s was granted past %s", c.Name, breach)
					}
					line := l.lines[c.Namespace]
					if line != nil && slices.ContainsFunc(line.claims, func(other *claim) bool { return other.version < c.version }) {
						t.Fatalf("%s jumped its line", c.Name)
					}
				}
				for _, c := range l.claims {
					if c.stage == waiting && recount().Breach(l.pool, c.scopes(), c.size) == nil {
						t.Fatalf("%s waits although there is room", c.Name)
					}
				}
				if !maps.Equal(l.tally, recount()) {
					t.Fatalf("the tally is %v, and a recount gives %v", l.tally, recount())
				}
			},
		})
	})
}
