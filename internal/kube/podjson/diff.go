package podjson

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
)

// segment is one step of a path. Paths become text only when something changed.
type segment struct {
	member string // a struct field, or
	key    string // a map key, or the name of a list item
	index  int    // a list position, or -1
	source int    // that item's position before the edit
}

type differ struct {
	// itemize makes the differ report each part of a new map, list or struct. Such changes suit
	// messages, but are not a valid JSON patch, since nothing creates their parent.
	itemize bool
	// beforeEdit reports whether the source JSON has a value, such as an empty object, at a path.
	inSource func(path []string) bool

	path    []segment
	changes []Change
}

func (d *differ) compare(before, after *corev1.Pod) []Change {
	d.path, d.changes = make([]segment, 0, 8), nil
	d.members(reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem())
	return d.changes
}

// value compares two values that both exist in JSON.
func (d *differ) value(before, after reflect.Value) {
	switch {
	case isScalar(before.Type()):
		if !sameScalar(before, after) {
			d.record(Changed, after)
		}
	case before.Kind() == reflect.Pointer:
		d.value(before.Elem(), after.Elem())
	case before.Kind() == reflect.Map:
		d.entries(before, after)
	case before.Kind() == reflect.Slice:
		d.items(before, after)
	default:
		d.members(before, after)
	}
}

func (d *differ) members(before, after reflect.Value) {
	for _, f := range typedjson.Fields(before.Type()) {
		b, a := before.FieldByIndex(f.Index), after.FieldByIndex(f.Index)
		was, is := isSet(b), isSet(a)
		if was || is {
			d.enter(segment{member: f.Name, index: -1})
			d.member(b, a, was, is)
			d.leave()
		}
	}
}

func (d *differ) member(before, after reflect.Value, was, is bool) {
	plainStruct := before.Kind() == reflect.Struct && !isScalar(before.Type())
	collection := before.Kind() == reflect.Map || before.Kind() == reflect.Slice
	switch {
	case was && is, d.itemize && collection:
		d.value(before, after)
	case plainStruct && (was || d.itemize || d.inSource(d.pointer(true))):
		// It may hold unknown fields, so it is never replaced or removed whole.
		d.members(before, after)
	case was:
		d.record(Removed, reflect.Value{})
	case d.itemize && after.Kind() == reflect.Pointer && !isScalar(after.Type().Elem()) && !after.Elem().IsZero():
		d.members(reflect.Zero(after.Type().Elem()), after.Elem())
	default:
		d.record(Added, after)
	}
}

func (d *differ) entries(before, after reflect.Value) {
	keys := after.MapKeys()
	for _, key := range before.MapKeys() {
		if !after.MapIndex(key).IsValid() {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		d.enter(segment{key: key.String(), index: -1})
		switch b, a := before.MapIndex(key), after.MapIndex(key); {
		case !b.IsValid():
			d.record(Added, a)
		case !a.IsValid():
			d.record(Removed, reflect.Value{})
		default:
			d.value(b, a)
		}
		d.leave()
	}
}

func (d *differ) enter(s segment) { d.path = append(d.path, s) }
func (d *differ) leave()          { d.path = d.path[:len(d.path)-1] }

func (d *differ) record(kind Kind, value reflect.Value) {
	var name strings.Builder
	for i, s := range d.path {
		switch {
		case s.member != "" && i == 0:
			name.WriteString(s.member)
		case s.member != "":
			name.WriteString("." + s.member)
		case s.key == "" && s.index >= 0:
			name.WriteString("[" + strconv.Itoa(s.index) + "]")
		default:
			name.WriteString("[" + s.key + "]")
		}
	}
	d.changes = append(d.changes, Change{Kind: kind, Field: Field(name.String()), Path: d.pointer(false), value: value})
}

func (d *differ) pointer(beforeEdit bool) []string {
	path := make([]string, len(d.path))
	for i, s := range d.path {
		switch {
		case s.index < 0:
			path[i] = s.member + s.key
		case beforeEdit:
			path[i] = strconv.Itoa(s.source)
		default:
			path[i] = strconv.Itoa(s.index)
		}
	}
	return path
}

func isSet(v reflect.Value) bool {
	if v.Kind() == reflect.Map || v.Kind() == reflect.Slice {
		return v.Len() > 0
	}
	return !v.IsZero()
}

// isScalar reports whether values of type t are compared and written whole.
func isScalar(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice:
		return false
	case reflect.Struct:
		return t == reflect.TypeFor[resource.Quantity]() || t == reflect.TypeFor[intstr.IntOrString]() ||
			t == reflect.TypeFor[metav1.Time]() || t == reflect.TypeFor[metav1.FieldsV1]()
	default:
		return true
	}
}

func sameScalar(a, b reflect.Value) bool {
	if a.Kind() != reflect.Struct {
		return a.Equal(b)
	}
	if a.Type() == reflect.TypeFor[metav1.FieldsV1]() {
		return identical(a, b)
	}
	return identical(a, b) || equality.Semantic.DeepEqual(a.Interface(), b.Interface())
}
