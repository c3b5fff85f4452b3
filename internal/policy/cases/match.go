package cases

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// mismatches compares JSON values. want may be a subset of got: extra map members and list items are
// ignored. Null or an empty list in want means that got must have nothing there.
func mismatches(at string, want, got any) (problems []string) {
	switch want := want.(type) {
	case map[string]any:
		members, isMap := got.(map[string]any)
		if !isMap && got != nil {
			break
		}
		for _, name := range slices.Sorted(maps.Keys(want)) {
			problems = append(problems, mismatches(strings.TrimPrefix(at+"."+name, "."), want[name], members[name])...)
		}
		return problems
	case []any:
		items, _ := got.([]any)
		for _, wanted := range want {
			i := slices.IndexFunc(items, func(item any) bool { return len(mismatches("", wanted, item)) == 0 })
			if i < 0 {
				return []string{fmt.Sprintf("%s: want %s in this order, got %s", at, text(want), text(got))}
			}
			items = items[i+1:]
		}
		if len(want) > 0 || got == nil {
			return nil
		}
	}
	if text(want) == text(got) {
		return nil
	}
	return []string{fmt.Sprintf("%s: want %s, got %s", at, text(want), text(got))}
}

func text(value any) string {
	data, _ := json.Marshal(value) // it came from JSON
	return string(data)
}
