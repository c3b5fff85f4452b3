package podjson

import (
	"reflect"
	"slices"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
)

// identityFields are the members that tell a list's items apart, best first.
var identityFields = []string{"mountPath", "name", "key", "topologyKey", "ip", "conditionType"}

// maxComparisons limits the search for equal items in a list without names.
const maxComparisons = 4096

const unpaired = -1

// items compares two lists by the identity of their items, not by position, so
// that inserting a container does not rewrite the ones after it.
func (d *differ) items(before, after reflect.Value) {
	if identical(before, after) {
		return // as most lists are
	}
	oldNames, newNames := identities(before), identities(after)
	source := pair(before, after, oldNames, newNames)

	kept := make([]bool, before.Len())
	for _, i := range source {
		if i != unpaired {
			kept[i] = true
		}
	}
	var waiting []int // the kept items that are not placed yet, in their old order
	for i := range before.Len() {
		if kept[i] {
			waiting = append(waiting, i)
			continue
		}
		d.enter(segment{key: oldNames[i], index: len(waiting)})
		d.record(Removed, reflect.Value{})
		d.leave()
	}
	for place, i := range source {
		d.enter(segment{key: newNames[place], index: place, source: i})
		if i == unpaired {
			d.record(Added, after.Index(place))
		} else {
			if offset := slices.Index(waiting, i); offset > 0 {
				d.record(Moved, reflect.Value{})
				d.changes[len(d.changes)-1].From = place + offset
				copy(waiting[1:], waiting[:offset])
			}
			waiting = waiting[1:]
			d.item(before.Index(i), after.Index(place))
		}
		d.leave()
	}
}

func (d *differ) item(before, after reflect.Value) {
	// An empty item may be null in the source, and null has no members to edit.
	if !d.itemize && before.IsZero() && !after.IsZero() && !d.inSource(d.pointer(true)) {
		d.record(Changed, after)
		return
	}
	d.value(before, after)
}

func identities(list reflect.Value) []string {
	names := make([]string, list.Len())
	if list.Type().Elem().Kind() != reflect.Struct {
		return names
	}
	fields := typedjson.Fields(list.Type().Elem())
	for _, wanted := range identityFields {
		for _, f := range fields {
			if f.Name == wanted && f.Type.Kind() == reflect.String {
				for i := range names {
					names[i] = list.Index(i).FieldByIndex(f.Index).String()
				}
				return names
			}
		}
	}
	return names
}

// pair returns, for each item of after, its position in before.
func pair(before, after reflect.Value, oldNames, newNames []string) []int {
	source := make([]int, after.Len())
	if slices.Equal(oldNames, newNames) && !hasRepeats(oldNames) {
		for i := range source {
			source[i] = i
		}
		return source
	}
	free := map[string][]int{}
	for i, name := range oldNames {
		free[name] = append(free[name], i)
	}
	// Among items that share a name, equal ones pair first and the rest in order.
	budget := maxComparisons + after.Len()
	for place, name := range newNames {
		source[place] = unpaired
		for n, i := range free[name] {
			budget--
			if budget < 0 {
				break
			}
			if identical(before.Index(i), after.Index(place)) {
				copy(free[name][1:], free[name][:n])
				source[place], free[name] = i, free[name][1:]
				break
			}
		}
	}
	for place, name := range newNames {
		if source[place] == unpaired && len(free[name]) > 0 {
			source[place], free[name] = free[name][0], free[name][1:]
		}
	}
	return source
}

func hasRepeats(names []string) bool {
	return len(names) > 1 && len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names)
}

// identical is reflect.DeepEqual without its allocations, which guard against
// cycles that a pod cannot have.
func identical(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Pointer:
		return a.Pointer() == b.Pointer() || !a.IsNil() && !b.IsNil() && identical(a.Elem(), b.Elem())
	case reflect.Slice:
		same := a.Len() == b.Len()
		for i := 0; same && i < a.Len(); i++ {
			same = identical(a.Index(i), b.Index(i))
		}
		return same
	case reflect.Struct:
		same := true
		for i, n := 0, a.NumField(); same && i < n; i++ {
			same = identical(a.Field(i), b.Field(i))
		}
		return same
	case reflect.Map:
		same := a.Len() == b.Len()
		for entry := a.MapRange(); same && entry.Next(); {
			other := b.MapIndex(entry.Key())
			same = other.IsValid() && identical(entry.Value(), other)
		}
		return same
	default:
		return a.Equal(b)
	}
}
