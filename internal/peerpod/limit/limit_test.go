package limit

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

func poolWith(t *testing.T, spec string) *v1alpha1.VMPool {
	t.Helper()
	pool := &v1alpha1.VMPool{}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &pool.Spec); err != nil {
		t.Fatal(err)
	}
	return pool
}

func describe(exceeded *Exceeded) string {
	if exceeded == nil {
		return ""
	}
	return exceeded.String()
}

var vm = Usage{VMs: 1, VCPUs: 2, MemoryMiB: 1024}

func TestCheck(t *testing.T) {
	// There is one VM in each of a and b, which belong to the tenant t, and one in c, which has no tenant.
	tally := Tally{}
	for namespace, tenant := range map[string]string{"a": "t", "b": "t", "c": ""} {
		tally.Add(Scopes(namespace, tenant), 1, vm)
	}
	inA := Scopes("a", "t")
	for name, test := range map[string]struct {
		spec   string
		scopes []Scope
		want   string
	}{
		"no limits":          {"", inA, ""},
		"the last slot":      {"limits: {total: 4, perTenant: 3, perNamespace: 2}", inA, ""},
		"the total":          {"limits: {total: 3}", inA, "the limit of 3 VMs in total (limits.total)"},
		"the tenant":         {"limits: {perTenant: 2}", inA, "the limit of 2 VMs for each tenant (limits.perTenant)"},
		"another tenant":     {"limits: {perTenant: 2}", Scopes("d", "u"), ""},
		"no tenant":          {"limits: {perTenant: 0}", Scopes("c", ""), ""},
		"another namespace":  {"limits: {perNamespace: 1}", Scopes("d", "t"), ""},
		"the narrowest wins": {"limits: {total: 1, perNamespace: 1}", inA, "the limit of 1 VMs for each namespace (limits.perNamespace)"},
		"the last vCPUs":     {"limits: {vcpus: {total: 8}}", inA, ""},
		"part of a vCPU":     {"limits: {vcpus: {total: 7500m}}", inA, "the limit of 7500m vCPUs in total (limits.vcpus.total)"},
		"the last memory":    {"limits: {memory: {perTenant: 3Gi}}", inA, ""},
		"decimal memory":     {"limits: {memory: {perTenant: 3G}}", inA, "the limit of 3G of memory for each tenant (limits.memory.perTenant)"},
		"an observing pool":  {"mode: Observe, limits: {total: 0}", inA, ""},
	} {
		if got := describe(tally.Check(poolWith(t, test.spec), test.scopes, vm)); got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestCheckAlone(t *testing.T) {
	for spec, want := range map[string]string{
		"limits: {total: 0}":                 "",
		"limits: {vcpus: {perNamespace: 2}}": "",
		"limits: {vcpus: {perNamespace: 1}}": "the limit of 1 vCPUs for each namespace (limits.vcpus.perNamespace)",
		"limits: {memory: {total: 512Mi}}":   "the limit of 512Mi of memory in total (limits.memory.total)",
	} {
		if got := describe(CheckAlone(poolWith(t, spec), Scopes("a", ""), vm)); got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestATallyDropsEmptyScopes(t *testing.T) {
	tally := Tally{}
	tally.Add(Scopes("a", "t"), 2, vm)
	tally.Add(Scopes("a", "t"), -2, vm)
	if len(tally) > 0 {
		t.Errorf("got %v", tally)
	}
}
