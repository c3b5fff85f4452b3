package seal

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

func and(conditions ...string) string {
	return strings.Join(slices.DeleteFunc(conditions, func(c string) bool { return c == "" }), " && ")
}

// object matches a map that has want's members and no others. A member in
// special is judged by the condition there instead, or not at all if that is empty.
func object(at string, want map[string]any, special map[string]string) string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(want)), maps.Keys(special))
	slices.Sort(keys)
	keys = slices.Compact(keys)
	quoted := make([]string, len(keys))
	var conditions []string
	for i, key := range keys {
		quoted[i] = strconv.Quote(key)
		condition, isSpecial := special[key]
		if !isSpecial {
			condition = and(quoted[i]+" in "+at, equal(at+"["+quoted[i]+"]", want[key]))
		}
		conditions = append(conditions, condition)
	}
	return and(fmt.Sprintf("%s.all(k, k in [%s])", at, strings.Join(quoted, ", ")), and(conditions...))
}

// list matches parent[name] item by item, followed by up to extra more that satisfy isExtra.
func list(at, name string, parent map[string]any, item func(at string, want any) string, extra int, isExtra func(at string) string) string {
	want, _ := parent[name].([]any)
	size := fmt.Sprintf("size(%s.?%s.orValue([]))", at, name)
	conditions := []string{fmt.Sprintf("%s >= %d && %s <= %d", size, len(want), size, len(want)+extra)}
	for i := range len(want) + extra {
		place := fmt.Sprintf("%s.%s[%d]", at, name, i)
		if i < len(want) {
			conditions = append(conditions, item(place, want[i]))
		} else {
			conditions = append(conditions, fmt.Sprintf("(%s <= %d || %s)", size, i, isExtra(place)))
		}
	}
	return and(conditions...)
}

func equal(at string, want any) string { return at + " == " + literal(want) }

// literal writes a JSON value as CEL, where a list or map has one element type.
func literal(value any) string {
	var parts []string
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, strconv.Quote(key)+": dyn("+literal(value[key])+")")
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case []any:
		for _, item := range value {
			parts = append(parts, "dyn("+literal(item)+")")
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case string:
		return strconv.Quote(value)
	case nil:
		return "null"
	default:
		return fmt.Sprint(value)
	}
}
