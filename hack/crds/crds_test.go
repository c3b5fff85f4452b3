package main

import (
	"strings"
	"testing"

	"github.com/google/cel-go/cel"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

const schema = `{type: object, properties: {
  name: {type: string},
  items: {type: array, items: {type: object, properties: {key: {type: string}}}},
  byName: {type: object, additionalProperties: {type: object, properties: {key: {type: string}}}}}}`

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestEveryObjectButAMapKeepsUnknownFields(t *testing.T) {
	root := keepingUnknownFields(parse[apiextensionsv1.JSONSchemaProps](t, schema))
	for name, test := range map[string]struct {
		schema apiextensionsv1.JSONSchemaProps
		want   bool
	}{
		"the root":       {root, true},
		"a string":       {root.Properties["name"], false},
		"a list's items": {*root.Properties["items"].Items.Schema, true},
		"a map":          {root.Properties["byName"], false},
		"a map's values": {*root.Properties["byName"].AdditionalProperties.Schema, true},
	} {
		if got := test.schema.XPreserveUnknownFields != nil; got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestTheGuardRefusesOnlyFieldsThatAreUnknownAndNew(t *testing.T) {
	env, err := cel.NewEnv(cel.Variable("variables", cel.DynType), cel.OptionalTypes())
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ oldSpec, spec, refusedAt string }{
		{"{}", "{name: a, items: [{key: a}], byName: {any: {key: a}}}", ""},
		{"{}", "{namee: a}", "spec"},
		{"{}", "{items: [{key: a}, {kye: a}]}", "spec.items[]"},
		{"{}", "{byName: {any: {kye: a}}}", "spec.byName[]"},
		{"{newer: 1, items: [{newer: 1}]}", "{newer: 2, items: [{key: a}, {newer: 1}]}", ""},
		{"{newer: 1}", "{items: [{newer: 1}]}", "spec.items[]"},
	} {
		variables := map[string]any{"oldSpec": parse[map[string]any](t, test.oldSpec), "spec": parse[map[string]any](t, test.spec)}
		got := ""
		for _, validation := range validations(location{path: "spec"}, parse[apiextensionsv1.JSONSchemaProps](t, schema)) {
			compiled, issues := env.Compile(validation.Expression)
			if issues.Err() != nil {
				t.Fatal(issues.Err())
			}
			program, err := env.Program(compiled)
			if err != nil {
				t.Fatal(err)
			}
			valid, _, err := program.Eval(map[string]any{"variables": variables})
			if err != nil {
				t.Fatal(err)
			}
			if valid.Value() != true {
				got += strings.Fields(validation.Message)[0]
			}
		}
		if got != test.refusedAt {
			t.Errorf("%s after %s: refused at %q, want %q", test.spec, test.oldSpec, got, test.refusedAt)
		}
	}
}
