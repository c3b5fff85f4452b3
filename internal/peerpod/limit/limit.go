// Package limit compares the VMs that are in use with a pool's limits. It does no I/O.
package limit

import (
	"fmt"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// Usage is a number of VMs and their sums.
type Usage v1alpha1.VMUsage

// Of returns the usage of one VM.
func Of(shape v1alpha1.VMShape) Usage {
	return Usage{VMs: 1, VCPUs: shape.VCPUs, MemoryMiB: shape.MemoryMiB}
}

// Plus returns u with other added n times.
func (u Usage) Plus(n int64, other Usage) Usage {
	return Usage{VMs: u.VMs + n*other.VMs, VCPUs: u.VCPUs + n*other.VCPUs, MemoryMiB: u.MemoryMiB + n*other.MemoryMiB}
}

// Level is what a limit is counted over. It is also the limit's field.
type Level string

// The levels, narrowest first.
const (
	Namespace Level = "perNamespace"
	Tenant    Level = "perTenant"
	Total     Level = "total"
)

// Scope is one namespace, one tenant, or the whole pool.
type Scope struct {
	Level Level
	Name  string
}

// Scopes returns those that a VM counts in, narrowest first. tenant may be empty.
func Scopes(namespace, tenant string) []Scope {
	if tenant == "" {
		return []Scope{{Namespace, namespace}, {Level: Total}}
	}
	return []Scope{{Namespace, namespace}, {Tenant, tenant}, {Level: Total}}
}

// Tally is the usage of one pool, by scope.
type Tally map[Scope]Usage

// Add counts u n times in each scope.
func (t Tally) Add(scopes []Scope, n int64, u Usage) {
	for _, scope := range scopes {
		if t[scope] = t[scope].Plus(n, u); t[scope] == (Usage{}) {
			delete(t, scope)
		}
	}
}

// Breach is a limit that one more VM would pass.
type Breach struct {
	Scope
	field, bound string
}

// String says nothing of what others use, since a pod's author reads it.
func (b Breach) String() string {
	whose := map[Level]string{Namespace: "for each namespace", Tenant: "for each tenant", Total: "in total"}[b.Level]
	return fmt.Sprintf("the limit of %s %s (limits.%s%s)", b.bound, whose, b.field, b.Level)
}

// Breach returns the narrowest limit of pool that wanted would pass, or nil.
func (t Tally) Breach(pool *v1alpha1.VMPool, scopes []Scope, wanted Usage) *Breach {
	if pool.Spec.Mode == v1alpha1.VMPoolObserve {
		return nil
	}
	limits := &pool.Spec.Limits
	for _, scope := range scopes {
		vms, vcpus, memory := limits.Total, limits.VCPUs.Total, limits.Memory.Total
		switch scope.Level {
		case Namespace:
			vms, vcpus, memory = limits.PerNamespace, limits.VCPUs.PerNamespace, limits.Memory.PerNamespace
		case Tenant:
			vms, vcpus, memory = limits.PerTenant, limits.VCPUs.PerTenant, limits.Memory.PerTenant
		case Total:
		}
		switch sum := t[scope].Plus(1, wanted); {
		case vms != nil && sum.VMs > int64(*vms):
			return &Breach{scope, "", fmt.Sprintf("%d VMs", *vms)}
		case passes(sum.VCPUs, vcpus):
			return &Breach{scope, "vcpus.", new(vcpus.DeepCopy()).String() + " vCPUs"}
		case passes(sum.MemoryMiB<<20, memory):
			return &Breach{scope, "memory.", new(memory.DeepCopy()).String() + " of memory"}
		}
	}
	return nil
}

// passes compares a copy, since comparing may change a quantity's form.
func passes(amount int64, bound *resource.Quantity) bool {
	return bound != nil && new(bound.DeepCopy()).CmpInt64(amount) < 0
}

// OutOfReach returns a limit on sums that wanted passes by itself, or nil. A limit
// of no VMs does not count: it is how an operator pauses a pool.
func OutOfReach(pool *v1alpha1.VMPool, scopes []Scope, wanted Usage) *Breach {
	wanted.VMs = 0
	return Tally{}.Breach(pool, scopes, wanted)
}
