// Package typedjson relates JSON documents to the Go types that describe them.
package typedjson

import (
	"reflect"
	"strings"
	"sync"
)

// Field is one JSON member of a struct.
type Field struct {
	Name  string
	Index []int
	Type  reflect.Type
}

var fieldCache sync.Map // reflect.Type to []Field

// Fields lists a struct's JSON members, with those of embedded structs inlined.
func Fields(t reflect.Type) []Field {
	if cached, ok := fieldCache.Load(t); ok {
		fields, _ := cached.([]Field)
		return fields
	}
	var fields []Field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case name == "-":
		case name == "" && f.Anonymous && indirect(f.Type).Kind() == reflect.Struct:
			for _, inner := range Fields(indirect(f.Type)) {
				inner.Index = append([]int{f.Index[0]}, inner.Index...)
				fields = append(fields, inner)
			}
		case f.IsExported():
			if name == "" {
				name = f.Name
			}
			fields = append(fields, Field{Name: name, Index: f.Index, Type: f.Type})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}
