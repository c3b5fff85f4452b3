package translate

import (
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func tenantWith(t *testing.T, spec string) *Tenant {
	t.Helper()
	tenant, err := New(parse[v1alpha1.Tenant](t, `{metadata: {name: acme, uid: "1"}, spec: `+spec+`}`), "192.0.2.10:6443")
	if err != nil {
		t.Fatal(err)
	}
	return tenant
}

const withRange = `{network: {serviceCIDR: 10.96.7.0/24}}`
