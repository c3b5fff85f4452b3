package integration

import (
	"fmt"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// variations yields pod with one field changed, removed or added, for every field
// of its labels, annotations and spec. The fields to add come from the Go types.
func variations(pod map[string]any) iter.Seq2[string, map[string]any] {
	return func(yield func(string, map[string]any) bool) {
		emit := func(what string) { yield(what, runtime.DeepCopyJSON(pod)) }
		metadata := pod["metadata"].(map[string]any)
		for name, t := range map[string]reflect.Type{
			"labels":      reflect.TypeFor[map[string]string](),
			"annotations": reflect.TypeFor[map[string]string](),
			"finalizers":  reflect.TypeFor[[]string](),
		} {
			varyMember(metadata, name, t, "metadata", emit)
		}
		vary(pod["spec"], reflect.TypeFor[corev1.PodSpec](), "spec", func(any) {}, emit)
	}
}

func varyMember(parent map[string]any, name string, t reflect.Type, at string, emit func(string)) {
	at += "." + name
	value, present := parent[name]
	if !present {
		parent[name] = example(t)
		emit("adding " + at)
		delete(parent, name)
		return
	}
	delete(parent, name)
	emit("removing " + at)
	parent[name] = value
	vary(value, t, at, func(changed any) { parent[name] = changed }, emit)
}

func vary(value any, t reflect.Type, at string, set func(any), emit func(string)) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	try := func(what string, changed any) {
		set(changed)
		emit(what + " " + at)
		set(value)
	}
	switch value := value.(type) {
	case map[string]any:
		members := membersOf(t, value)
		for _, name := range slices.Sorted(maps.Keys(members)) {
			varyMember(value, name, members[name], at, emit)
		}
	case []any:
		try("extending", append(slices.Clip(value), example(t.Elem())))
		for i, item := range value {
			try("shortening", slices.Delete(slices.Clone(value), i, i+1))
			vary(item, t.Elem(), fmt.Sprintf("%s[%d]", at, i), func(changed any) { value[i] = changed }, emit)
		}
	case bool:
		try("changing", !value)
	case int64:
		try("changing", value+1)
	default:
		try("changing", example(t))
	}
}

func membersOf(t reflect.Type, value map[string]any) map[string]reflect.Type {
	members := map[string]reflect.Type{}
	if t.Kind() == reflect.Map {
		for _, name := range append(slices.Collect(maps.Keys(value)), "example.com/more") {
			members[name] = t.Elem()
		}
		return members
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == "" {
			maps.Copy(members, membersOf(field.Type, value))
		} else {
			members[name] = field.Type
		}
	}
	return members
}

func example(t reflect.Type) any {
	switch {
	case t == reflect.TypeFor[resource.Quantity]() || t == reflect.TypeFor[intstr.IntOrString]():
		return "1"
	case t.Kind() == reflect.Pointer:
		return example(t.Elem())
	case t.Kind() == reflect.Slice:
		return []any{example(t.Elem())}
	case t.Kind() == reflect.Map:
		return map[string]any{"example.com/more": example(t.Elem())}
	case t.Kind() == reflect.Struct:
		return map[string]any{}
	case t.Kind() == reflect.Bool:
		return true
	case t.Kind() == reflect.String:
		return "other"
	default:
		return int64(3)
	}
}
