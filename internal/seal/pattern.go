package seal

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// A pattern is a JSON value in which some parts are a hole, an optional or a bag.
type (
	// hole matches the values for which the condition that it returns is true.
	hole func(at string) string
	// optional is a member of an object, or a floating item, that may be absent.
	optional struct{ pattern any }
	// bag is a list of fixed items in order, with floating ones anywhere among them.
	bag struct{ fixed, floating []any }
)

func matching(expression string) hole {
	return func(at string) string { return at + ".matches(" + strconv.Quote(expression) + ")" }
}

func anything(string) string { return "true" }

// conditions returns what must all hold for the value at a place to match pattern.
// Presence is tested before every index, and size before every loop, so that they
// neither raise an error nor run out of the API server's budget.
func conditions(at string, pattern any) []string {
	if isLiteral(pattern) {
		return []string{at + " == " + literal(pattern)}
	}
	switch pattern := pattern.(type) {
	case hole:
		return []string{pattern(at)}
	case optional:
		return conditions(at, pattern.pattern)
	case bag:
		return pattern.conditions(at)
	case []any:
		all := []string{at + " != null", fmt.Sprintf("size(%s) == %d", at, len(pattern))} // a required list that was left out is null
		for i, item := range pattern {
			all = append(all, conditions(fmt.Sprintf("%s[%d]", at, i), item)...)
		}
		return all
	default:
		return objectConditions(at, asObject(pattern))
	}
}

func objectConditions(at string, members map[string]any) []string {
	keys := slices.Sorted(maps.Keys(members))
	all := []string{fmt.Sprintf("size(%s) <= %d", at, len(keys)), fmt.Sprintf("%s.all(k, k in %s)", at, Strings(keys...))}
	for _, key := range keys {
		quoted := strconv.Quote(key)
		present, place := quoted+" in "+at, at+"["+quoted+"]"
		switch member := members[key].(type) {
		case bag:
			all = append(all, member.conditions(at+".?"+key+".orValue([])")...)
		case optional:
			if inner := And(conditions(place, member)...); inner != "true" {
				all = append(all, "(!("+present+") || "+inner+")")
			}
		default:
			all = append(append(all, present), conditions(place, member)...)
		}
	}
	return all
}

func (b bag) conditions(at string) []string {
	if len(b.floating) == 0 {
		return conditions(at, b.fixed)
	}
	var floats, required []string
	for _, item := range b.floating {
		fits := And(conditions("x", item)...)
		floats = append(floats, "("+fits+")")
		if _, mayLack := item.(optional); !mayLack {
			required = append(required, fmt.Sprintf("%s.exists(x, %s)", at, fits))
		}
	}
	return append([]string{
		fmt.Sprintf("size(%s) <= %d", at, len(b.fixed)+len(b.floating)),
		fmt.Sprintf("%s.filter(x, !(%s)) == %s", at, strings.Join(floats, " || "), literal(b.fixed)),
	}, required...)
}

func isLiteral(pattern any) bool {
	isNot := func(part any) bool { return !isLiteral(part) }
	switch pattern := pattern.(type) {
	case hole, optional, bag:
		return false
	case map[string]any:
		return !slices.ContainsFunc(slices.Collect(maps.Values(pattern)), isNot)
	case []any:
		return !slices.ContainsFunc(pattern, isNot)
	default:
		return true
	}
}

// literal writes a JSON value as CEL, where a list or map has one element type.
func literal(value any) string {
	switch value := value.(type) {
	case map[string]any:
		keys := slices.Sorted(maps.Keys(value))
		items := make([]any, len(keys))
		for i, key := range keys {
			items[i] = value[key]
		}
		parts := elements(items)
		for i, key := range keys {
			parts[i] = strconv.Quote(key) + ": " + parts[i]
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case []any:
		return "[" + strings.Join(elements(value), ", ") + "]"
	case string:
		return strconv.Quote(value)
	case nil:
		return "null"
	default:
		return fmt.Sprint(value)
	}
}

func elements(items []any) []string {
	mixed := len(items) > 1 && slices.ContainsFunc(items, func(item any) bool { _, isText := item.(string); return !isText })
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = literal(item)
		if mixed {
			parts[i] = "dyn(" + parts[i] + ")"
		}
	}
	return parts
}

func asObject(value any) map[string]any {
	object, _ := value.(map[string]any)
	return object
}

func asList(value any) []any {
	list, _ := value.([]any)
	return list
}
