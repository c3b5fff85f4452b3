package cases

import (
	"testing"

	"sigs.k8s.io/yaml"
)

func TestAListsItemsMatchInOrder(t *testing.T) {
	parse := func(text string) (value any) {
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return value
	}
	for want, matches := range map[string]bool{
		"[{k: a}, {k: c}]": true,
		"[{k: b, v: 1}]":   true,
		"[{k: c}, {k: a}]": false,
		"[{k: a}, {k: a}]": false,
		"[]":               false,
		"{k: a}":           false,
		"null":             false,
	} {
		if problems := mismatches("", parse(want), parse("[{k: a}, {k: b, v: 1}, {k: c}]")); len(problems) == 0 != matches {
			t.Errorf("%s: got %q", want, problems)
		}
	}
}
