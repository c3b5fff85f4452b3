package manifest

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"pgregory.net/rapid"

	"github.com/narthex-dev/narthex/test/seeded"
)

func TestADenseInputIsRefusedBeforeItIsBuilt(t *testing.T) {
	const nodes, objects = "limit of 5 million keys and values", "limit of 500000 documents or objects"
	for name, test := range map[string]struct{ source, want string }{
		"a block list":  {strings.Repeat("- a\n", maxNodes), nodes},
		"a flow list":   {"[" + strings.Repeat("a,", maxNodes) + "]", nodes},
		"a JSON list":   {"[" + strings.Repeat("1,", maxNodes) + "1]", nodes},
		"documents":     {strings.Repeat("---\n", maxObjects+1), objects},
		"a JSON stream": {strings.Repeat("{}", maxObjects+1), objects},
	} {
		var before, after runtime.MemStats
		data := []byte(test.source)
		runtime.ReadMemStats(&before)
		_, err := Parse("in.yaml", data)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.HasPrefix(err.Error(), "in.yaml:") || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v", name, err)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4*uint64(len(data)) {
			t.Errorf("%s: refusing %d bytes allocated %d", name, len(data), allocated)
		}
	}
}

func TestOneBudgetCoversAliasesDocumentsAndFiles(t *testing.T) {
	const nine = "a:\n- b\n- c\nd: e\nf: g\n"
	const thirtyThree = "- &a [b, c]\n- &d [*a, *a]\n- [*d, *d, *d]\n"
	for name, test := range map[string]struct {
		files []string
		nodes int
	}{
		"aliases":          {[]string{thirtyThree}, 33},
		"JSON":             {[]string{`{"a": [1, "b, c: d"]}`, `[true]`}, 7},
		"empty JSON items": {[]string{`[{}, null, {"a": {}}]`}, 24},
		"empty YAML items": {[]string{"- {}\n-\n- a: {}\n"}, 24},
		"documents":        {[]string{nine + "---\n" + thirtyThree}, 42},
		"files":            {[]string{nine, thirtyThree}, 42},
	} {
		for _, allowed := range []int{test.nodes, test.nodes - 1} {
			b := &budget{nodes: allowed, documents: 10}
			var err error
			for _, file := range test.files {
				_, err = parse("in.yaml", []byte(file), b)
			}
			if refused := allowed < test.nodes; (err != nil) != refused || b.exceeded != refused {
				t.Errorf("%s, with %d nodes allowed: got %v", name, allowed, err)
			}
		}
	}
}

func TestPunctuationBoundsTheNodes(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", "- ", "-\n", "? ", ": ", ":", ",", "[", "]", "{", "}", "\n", " ", `"b"`, "&c ", "*c", "!d "})
	var count func(*yaml.Node) int
	count = func(node *yaml.Node) (n int) {
		for _, child := range node.Content {
			n += 1 + count(child)
		}
		return n
	}
	seeded.Check(t, func(t *rapid.T) {
		for _, parts := range rapid.SliceOfN(rapid.SliceOfN(pieces, 1, 10), 50, 50).Draw(t, "documents") {
			text := []byte(strings.Join(parts, ""))
			var document yaml.Node
			if yaml.Unmarshal(text, &document) != nil || count(&document) < 2 {
				continue
			}
			if b := (&budget{nodes: count(&document) - 1}); b.checkPunctuation(&Document{text: text}) == nil {
				t.Fatalf("%q has %d nodes, which is more than its estimate", text, count(&document))
			}
		}
	})
}

func TestFieldErrorsAreLimitedForEachObject(t *testing.T) {
	_, objects, _ := load(header)
	var problems field.ErrorList
	for i := range 1000 {
		problems = append(problems, field.Required(field.NewPath(fmt.Sprint("field", i)), ""))
	}
	lines := strings.Split(objects[0].FieldErrors(problems).Error(), "\n")
	if len(lines) != 26 || lines[25] != "in.yaml:1: Thing has 975 more mistakes" {
		t.Errorf("got %d lines, the last of them %q", len(lines), lines[len(lines)-1])
	}
}

func TestAnObjectHasItsOwnNodeLimit(t *testing.T) {
	_, _, err := load(`{"apiVersion": "v1", "kind": "Thing", "a": [` + strings.Repeat("1,", maxObjectNodes) + "1]}")
	if want := "in.yaml:1: Thing passes the limit of 500000 keys and values in one object"; fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
}
