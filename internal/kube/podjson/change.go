// Package podjson turns edits of a typed pod into edits of the JSON it came
// from, so that fields newer than the type stay where their author put them.
package podjson

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
)

// Kind says what happened to a field.
type Kind string

// The kinds of change.
const (
	Added   Kind = "add"
	Changed Kind = "change"
	Removed Kind = "remove"
	Moved   Kind = "move"
)

// Field names a place in a pod, with list items by name where they have one:
// spec.containers[app].env[TZ].
type Field string

// Within reports whether f is parent or lies inside it.
func (f Field) Within(parent Field) bool {
	rest, ok := strings.CutPrefix(string(f), string(parent))
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// Change is one difference between two pods.
type Change struct {
	Kind  Kind
	Field Field
	// Path is the field's JSON Pointer segments, after the earlier changes are applied.
	Path []string
	// From is the list position that a Moved item had.
	From int

	value reflect.Value
}

// Value returns the new value of an Added or Changed field, as JSON.
func (c Change) Value() ([]byte, error) {
	data, err := json.Marshal(c.value.Interface(),
		json.Deterministic(true), json.OmitZeroStructFields(true), jsonv1.OmitEmptyWithLegacySemantics(true))
	if err != nil {
		return nil, fmt.Errorf("encoding %s: %w", c.Field, err)
	}
	return data, nil
}

// Changes lists how after differs from before, one map key or list item at a time. Removing
// a default value is not a change, since the API server puts it back.
func Changes(before, after *corev1.Pod) []Change {
	return withoutRemovedDefaults(&differ{itemize: true}, before, after)
}

func withoutRemovedDefaults(d *differ, before, after *corev1.Pod) []Change {
	changes := d.compare(before, after)
	if !slices.ContainsFunc(changes, func(c Change) bool { return c.Kind != Added }) {
		return changes
	}
	defaulted := after.DeepCopy()
	poddefault.Apply(defaulted)
	remaining := NewFieldSet(d.compare(before, defaulted))
	return slices.DeleteFunc(changes, func(c Change) bool { return c.Kind != Added && !remaining.Touches(c.Field) })
}

// FieldSet is the set of fields that a list of changes affects.
type FieldSet struct {
	changed, parents map[Field]bool
}

// NewFieldSet indexes changes.
func NewFieldSet(changes []Change) FieldSet {
	set := FieldSet{changed: map[Field]bool{}, parents: map[Field]bool{}}
	for _, change := range changes {
		set.changed[change.Field] = true
		for parent := range change.Field.parents {
			set.parents[parent] = true
		}
	}
	return set
}

// Touches reports whether f, a field inside f, or a parent of f has changed.
func (s FieldSet) Touches(f Field) bool { return s.parents[f] || s.Covers(f) }

// Covers reports whether f or a parent of f has changed.
func (s FieldSet) Covers(f Field) bool {
	if s.changed[f] {
		return true
	}
	for parent := range f.parents {
		if s.changed[parent] {
			return true
		}
	}
	return false
}

func (f Field) parents(yield func(Field) bool) {
	inKey := false
	for i := range len(f) {
		if !inKey && (f[i] == '.' || f[i] == '[') && !yield(f[:i]) {
			return
		}
		inKey = f[i] == '[' || inKey && f[i] != ']'
	}
}
