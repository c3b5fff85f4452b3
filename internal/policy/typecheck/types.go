package typecheck

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
)

// valueType is one type that a value may have.
type valueType struct {
	kind types.Kind
	// schema is the struct that describes an object. CEL sees an object as a map.
	schema reflect.Type
	// elements are a list's items or a map's values.
	elements union
	// members are the values of a map that is written out with constant keys.
	members map[string]union
	// constant is the text of a string literal.
	constant *string
}

// union is every type that a value may have. It is empty where there is no value, as in an empty list.
// An optional has the type of what it holds, since CEL's own checker keeps the two apart.
type union []*valueType

var (
	dynamic = union{{kind: types.DynKind}}
	text    = union{{kind: types.StringKind}}
	integer = union{{kind: types.IntKind}}
	boolean = union{{kind: types.BoolKind}}
)

func listOf(elements union) union { return union{{kind: types.ListKind, elements: elements}} }
func mapOf(elements union) union  { return union{{kind: types.MapKind, elements: elements}} }

// fromSchema returns the type that a Go type has in JSON.
func fromSchema(t reflect.Type) union {
	switch t {
	case reflect.TypeFor[resource.Quantity](), reflect.TypeFor[metav1.Time]():
		return text
	case reflect.TypeFor[intstr.IntOrString]():
		return join(integer, text)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return fromSchema(t.Elem())
	case reflect.Struct:
		return union{{kind: types.MapKind, schema: t}}
	case reflect.Slice:
		return listOf(fromSchema(t.Elem()))
	case reflect.Map:
		return mapOf(fromSchema(t.Elem()))
	case reflect.String:
		return text
	case reflect.Bool:
		return boolean
	case reflect.Int32, reflect.Int64:
		return integer
	default:
		return dynamic
	}
}

// fromCEL returns the type that CEL's own checker has found.
func fromCEL(t *types.Type) union {
	switch t.Kind() {
	case types.BoolKind, types.IntKind, types.UintKind, types.DoubleKind, types.StringKind, types.NullTypeKind:
		return union{{kind: t.Kind()}}
	case types.ListKind:
		return listOf(fromCEL(t.Parameters()[0]))
	default:
		return dynamic
	}
}

// maxAlternatives bounds the work on an expression that doubles a union again and again.
const maxAlternatives = 256

func join(unions ...union) (all union) {
	for _, t := range slices.Concat(unions...) {
		if !slices.Contains(all, t) {
			all = append(all, t)
		}
		if len(all) > maxAlternatives {
			return dynamic
		}
	}
	return all
}

func (u union) flatMap(f func(*valueType) union) (all union) {
	for _, t := range u {
		all = join(all, f(t))
	}
	return all
}

// mayBe reports whether a value may be of a kind. It is true for the empty union.
func (u union) mayBe(kind types.Kind) bool {
	return len(u) == 0 || slices.ContainsFunc(u, func(t *valueType) bool { return t.kind == kind || t.kind == types.DynKind })
}

// mayEqual reports whether two values can be equal. Any may be null, and numbers compare across their types.
func (u union) mayEqual(other union) bool {
	isNumber := func(u union) bool {
		return u.mayBe(types.IntKind) || u.mayBe(types.UintKind) || u.mayBe(types.DoubleKind)
	}
	return u.mayBe(types.NullTypeKind) || other.mayBe(types.NullTypeKind) || isNumber(u) && isNumber(other) ||
		slices.ContainsFunc(u, func(t *valueType) bool { return other.mayBe(t.kind) })
}

// keys are a list's positions or a map's keys.
func (t *valueType) keys() union {
	switch {
	case t.kind == types.ListKind:
		return integer
	case t.schema != nil:
		return text
	default:
		return dynamic
	}
}

func (t *valueType) values() union {
	switch {
	case t.schema != nil || t.kind == types.DynKind:
		return dynamic
	case t.members != nil:
		var all union
		for _, name := range slices.Sorted(maps.Keys(t.members)) {
			all = join(all, t.members[name])
		}
		return all
	default:
		return t.elements
	}
}

// items returns the type that a macro with one variable iterates over, and that "in" searches.
func (t *valueType) items() union {
	if t.kind == types.ListKind {
		return t.elements
	}
	return t.keys()
}

// field returns nothing if no value of this type has such a field.
func (t *valueType) field(name string) union {
	for _, f := range t.fields() {
		if f.Name == name {
			return fromSchema(f.Type)
		}
	}
	switch {
	case t.members != nil:
		return t.members[name]
	case t.kind == types.DynKind, t.kind == types.MapKind && t.schema == nil:
		return t.values()
	default:
		return nil
	}
}

// fields leaves out managedFields, which expressions are never given.
func (t *valueType) fields() []typedjson.Field {
	if t.schema == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(typedjson.Fields(t.schema)), func(f typedjson.Field) bool { return f.Name == "managedFields" })
}

var kindNames = map[types.Kind]string{
	types.BoolKind: "bool", types.IntKind: "int", types.UintKind: "uint", types.DoubleKind: "double", types.StringKind: "string",
	types.ListKind: "list", types.MapKind: "map", types.NullTypeKind: "null", types.DynKind: "dyn",
}

func (u union) String() string {
	var names []string
	for _, t := range u {
		name := kindNames[t.kind]
		if t.schema != nil {
			name = t.schema.Name()
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " or ")
}
