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

// Literal returns the CEL literal for a value's JSON form. Strings are always quoted, whatever
// they contain. It panics for a value that cannot be encoded as JSON.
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

// Merge returns CEL for a map with the members of base and of over. A member of over replaces one of base. The CEL
// needs Kubernetes 1.33, which is older than every server that runs Narthex's compiled mutations.
func Merge(base, over string) string {
	return "[[dyn(" + base + "), dyn(" + over +
		")]].map(both, [dyn(both[0].transformMap(key, member, !(key in both[1]), member)), both[1]].transformMapEntry(at, part, part))[0]"
}
