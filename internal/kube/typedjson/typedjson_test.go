package typedjson

import (
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

type common struct {
	Name string `json:"name"`
}

type settings struct {
	common
	Count    int32              `json:"count,omitempty"`
	Enabled  *bool              `json:"enabled"`
	Items    []common           `json:"items"`
	Labels   map[string]string  `json:"labels"`
	Memory   *resource.Quantity `json:"memory"`
	Untagged string
	Skipped  string `json:"-"`
}

func TestDecode(t *testing.T) {
	for source, want := range map[string][]string{
		`{"name":"a","count":1,"items":[{"name":"b"}],"memory":"1Gi"}`: nil,

		`{"name":"a","cuont":1}`:           {`with.cuont: unknown field; did you mean "count"?`},
		`{"name":"a","Count":1}`:           {`with.Count: unknown field; did you mean "count"?`},
		`{"name":"a","items":[{"xyz":1}]}`: {"with.items[0].xyz: unknown field; expected one of name"},
		`{"name":"a","count":3000000000}`:  {"with.count: must be a whole number that fits in 32 bits"},
		`{"name":"a","labels":{"k":1}}`:    {"with.labels[k]: must be text (quote numbers and booleans)"},

		`{"name":"a","enabled":"secret","items":{},"labels":[]}`: {
			"with.enabled: must be true or false", "with.items: must be a list", "with.labels: must be a mapping",
		},
	} {
		var target settings
		var got []string
		for _, err := range Decode([]byte(source), &target, field.NewPath("with")) {
			got = append(got, Describe(err))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", source, diff)
		}
		if target.Name != "a" {
			t.Errorf("%s: the valid field was not filled in", source)
		}
	}
}

func TestInspectReturnsThePathAndValueOfAnUnknownField(t *testing.T) {
	unknown, errs := Inspect([]byte(`{"items":[{},{"newer":[1]}],"memory":"lots"}`), reflect.TypeFor[settings](), nil)
	if len(unknown) != 1 || strings.Join(unknown[0].Path, "/") != "items/1/newer" || string(unknown[0].Value) != "[1]" {
		t.Errorf("got the unknown fields %+v", unknown)
	}
	if len(errs) != 1 || errs[0].Field != "memory" {
		t.Errorf("got the errors %v", errs)
	}
}

func TestFields(t *testing.T) {
	got := map[string][]int{}
	for _, f := range Fields(reflect.TypeFor[settings]()) {
		got[f.Name] = f.Index
	}
	want := map[string][]int{"name": {0, 0}, "count": {1}, "enabled": {2}, "items": {3}, "labels": {4}, "memory": {5}, "Untagged": {6}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestSuggest(t *testing.T) {
	steps := []string{"nodeSelector", "env"}
	for _, test := range []struct {
		name  string
		known []string
		want  string
	}{
		{"nodeselecter", steps, `; did you mean "nodeSelector"?`},
		{"ENV", steps, `; did you mean "env"?`},
		{"sidecar", steps, "; expected one of nodeSelector, env"},
		{"sidecar", nil, ""},
		{"sidecar", strings.Split(strings.Repeat("x", maxListed+1), ""), ""},
	} {
		if got := Suggest(test.name, test.known); got != test.want {
			t.Errorf("%s among %v: got %q, want %q", test.name, test.known, got, test.want)
		}
	}
}
