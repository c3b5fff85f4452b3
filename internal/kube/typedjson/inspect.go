package typedjson

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"
)

// Unknown is a member of a document that its Go type has no field for.
type Unknown struct {
	// Path holds the member names and list positions that lead to it.
	Path  []string
	Value json.RawMessage
	// Err names the member, and the field that was probably meant.
	Err *field.Error
}

// Decode reads data into target. It reports every unknown member and every
// value of the wrong type under at, and still fills in what it could read.
func Decode[T any](data []byte, target T, at *field.Path) field.ErrorList {
	strictErrs, err := strictjson.UnmarshalStrict(data, target, strictjson.DisallowUnknownFields)
	if err == nil && len(strictErrs) == 0 {
		return nil
	}
	unknown, errs := Inspect(data, reflect.TypeOf(target), at)
	for _, u := range unknown {
		errs = append(errs, u.Err)
	}
	if len(errs) == 0 {
		errs = append(errs, Problem(at, errors.Join(append(strictErrs, err)...).Error()))
	}
	return errs
}

// Problem is a field error that does not repeat the value, which may be secret or long.
func Problem(at *field.Path, detail string) *field.Error {
	return field.Invalid(at, field.OmitValueType{}, detail)
}

// Inspect compares data with the type t. It returns the members that t lacks,
// and the values that t cannot hold.
func Inspect(data []byte, t reflect.Type, at *field.Path) ([]Unknown, field.ErrorList) {
	var in inspection
	in.value(data, t, at, nil)
	return in.unknown, in.mismatched
}

type inspection struct {
	unknown    []Unknown
	mismatched field.ErrorList
}

func (in *inspection) value(data json.RawMessage, t reflect.Type, at *field.Path, path []string) {
	t = indirect(t)
	switch {
	case decodesItself(t):
		if err := json.Unmarshal(data, reflect.New(t).Interface()); err != nil {
			in.mismatched = append(in.mismatched, Problem(at, err.Error()))
		}
	case t.Kind() == reflect.Struct || t.Kind() == reflect.Map:
		in.object(data, t, at, path)
	case t.Kind() == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
		var items []json.RawMessage
		if json.Unmarshal(data, &items) != nil {
			in.mismatched = append(in.mismatched, Problem(at, "must be a list"))
		}
		for i, item := range items {
			in.value(item, t.Elem(), at.Index(i), append(path, strconv.Itoa(i)))
		}
	case json.Unmarshal(data, reflect.New(t).Interface()) != nil:
		in.mismatched = append(in.mismatched, Problem(at, "must be "+describe(t)))
	}
}

func (in *inspection) object(data json.RawMessage, t reflect.Type, at *field.Path, path []string) {
	var members map[string]json.RawMessage
	if json.Unmarshal(data, &members) != nil {
		in.mismatched = append(in.mismatched, Problem(at, "must be a mapping"))
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if t.Kind() == reflect.Map {
			in.value(members[name], t.Elem(), at.Key(name), append(path, name))
			continue
		}
		fields := Fields(t)
		if i := slices.IndexFunc(fields, func(f Field) bool { return f.Name == name }); i >= 0 {
			in.value(members[name], fields[i].Type, at.Child(name), append(path, name))
			continue
		}
		names := make([]string, len(fields))
		for i, f := range fields {
			names[i] = f.Name
		}
		in.unknown = append(in.unknown, Unknown{
			Path:  append(slices.Clone(path), name),
			Value: members[name],
			Err:   field.Forbidden(at.Child(name), "unknown field"+Suggest(name, names)),
		})
	}
}

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) ||
		pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func describe(t reflect.Type) string {
	zero := reflect.Zero(t)
	switch {
	case t.Kind() == reflect.String:
		return "text (quote numbers and booleans)"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case zero.CanInt() || zero.CanUint():
		return fmt.Sprintf("a whole number that fits in %d bits", t.Bits())
	default:
		return "of type " + t.String()
	}
}

// Describe formats a field error for a user. It omits the error's type where the detail makes it redundant.
func Describe(err *field.Error) string {
	if _, omitted := err.BadValue.(field.OmitValueType); omitted || err.Type == field.ErrorTypeForbidden {
		return err.Field + ": " + err.Detail
	}
	return err.Error()
}
