package typecheck

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/google/cel-go/cel"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
)

type Item struct {
	Name string             `json:"name"`
	Port intstr.IntOrString `json:"port"`
}

type Spec struct {
	Count   *int32            `json:"count"`
	Enabled bool              `json:"enabled"`
	Memory  resource.Quantity `json:"memory"`
	Labels  map[string]string `json:"labels"`
	Items   []Item            `json:"items"`
	Extras  []Item            `json:"extras"`
}

func TestCheck(t *testing.T) {
	env, err := cel.NewEnv(cel.Variable("spec", cel.DynType), cel.OptionalTypes())
	if err != nil {
		t.Fatal(err)
	}
	// Each expression maps to its errors, with their columns.
	for expression, want := range map[string]string{
		`spec.enabled && spec.count > 1`:                                 "",
		`spec.count == 1.0 || spec.count == null`:                        "",
		`spec.labels.anything == "a" && "b" in spec.labels`:              "",
		`spec.items.all(i, i.port == 80 || i.port == "http")`:            "",
		`(spec.items + spec.extras).exists(i, i.name.startsWith("a"))`:   "",
		`["items", "extras"].all(list, spec[list].all(i, i.name != ""))`: "",
		`spec.?items.orValue([]).map(i, {"n": i.name})[0].n == "a"`:      "",
		`dyn(spec).newer == 1`:                                           "",

		`spec.enable`:                             `4: Spec has no field "enable"; did you mean "enabled"?`,
		`has(spec.zzzzzzzz)`:                      `3: Spec has no field "zzzzzzzz"; for a field that is newer than Narthex, write dyn(...).?zzzzzzzz`,
		`spec.items.all(i, i.namee == "")`:        `19: Item has no field "namee"; did you mean "name"?`,
		`["itmes"].all(l, size(spec[l]) > 0)`:     `26: Spec has no field "itmes"; did you mean "items"?`,
		`spec.count.digits == 1`:                  `10: int has no field "digits"`,
		`spec.enabled == "true"`:                  "13: bool is never equal to string",
		`1 in spec.items.map(i, i.name)`:          "2: int is never equal to string",
		`spec.memory > 1`:                         `12: ">" does not take (string, int)`,
		`spec.count.all(x, true)`:                 "4: int has no items",
		`spec.count`:                              "4: must give bool, not int",
		`spec.cuont > 1 && spec.labels.a == true`: `4: Spec has no field "cuont"; did you mean "count"? | 32: string is never equal to bool`,
	} {
		compiled, issues := env.Compile(expression)
		if issues.Err() != nil {
			t.Fatal(issues.Err())
		}
		var got []string
		for _, err := range Check(env, compiled, map[string]reflect.Type{"spec": reflect.TypeFor[Spec]()}, cel.BoolType) {
			got = append(got, fmt.Sprintf("%d: %s", err.Location.Column(), err.Message))
		}
		if got := strings.Join(got, " | "); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", expression, got, want)
		}
	}
}
