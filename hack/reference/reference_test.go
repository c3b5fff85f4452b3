package main

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"
)

func TestRows(t *testing.T) {
	for schema, want := range map[string]string{
		`{required: [b], properties: {b: {type: string, description: "one\n  or | two"}, a: {}}}`: "| `spec.a` | number or string |  |\n" +
			"| `spec.b` | string, required | one or \\| two |\n",
		"{properties: {list: {type: array, items: {properties: {key: {type: string}}}}}}": "| `spec.list` | array |  |\n" +
			"| `spec.list[].key` | string |  |\n",
		"{properties: {podSelector: {type: object, properties: {matchLabels: {type: object}}}}}": "| `spec.podSelector` | object |  |\n",
	} {
		var parsed apiextensionsv1.JSONSchemaProps
		if err := yaml.Unmarshal([]byte(schema), &parsed); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, rows("spec", parsed)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", schema, diff)
		}
	}
}
