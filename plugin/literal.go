package plugin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Literal returns the CEL for a value, in the form that it has in JSON. Text stays text,
// whatever is in it. It panics for a value that has no such form.
func Literal[T any](value T) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	var decoded any
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	_ = decoder.Decode(&decoded) // it was just encoded
	return literal(decoded)
}

// literal wraps each member in dyn, since the API server wants a literal's members to be of one type.
func literal(value any) string {
	var members []string
	switch value := value.(type) {
	case nil:
		return "null"
	case string:
		return strconv.QuoteToASCII(value)
	case []any:
		for _, item := range value {
			members = append(members, "dyn("+literal(item)+")")
		}
		return "[" + strings.Join(members, ", ") + "]"
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			members = append(members, literal(key)+": dyn("+literal(value[key])+")")
		}
		return "{" + strings.Join(members, ", ") + "}"
	default:
		return fmt.Sprint(value)
	}
}

// Merge returns the CEL for a map with the members of base and of over, where over's win.
// It needs Kubernetes 1.33, which every server that mutates by CEL is past.
func Merge(base, over string) string {
	return "[[dyn(" + base + "), dyn(" + over +
		")]].map(both, [dyn(both[0].transformMap(key, member, !(key in both[1]), member)), both[1]].transformMapEntry(at, part, part))[0]"
}
