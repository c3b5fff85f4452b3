package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Ref names an object. With only a Name, it is a component that has no object, such as the scheduler.
type Ref struct {
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (r Ref) String() string {
	if r.Namespace == "" {
		return strings.TrimSpace(r.Kind + " " + r.Name)
	}
	return r.Kind + " " + r.Namespace + "/" + r.Name
}

// Position is a line of a manifest. It is empty for an object that came from a cluster.
type Position struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p Position) String() string {
	if p.File == "" {
		return ""
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Subject is what a finding or a change is about: a Ref with its Position.
type Subject struct {
	Ref
	Position
}

func (s Subject) String() string { return s.Ref.String() }

// FromFile reports whether s came from a manifest.
func (s Subject) FromFile() bool { return s.File != "" }

// FromCluster reports whether s came from a live cluster.
func (s Subject) FromCluster() bool { return s.File == "" }

// Sorted returns a map's values by namespace, name and kind, so that results do not depend on the order of the input.
func Sorted[T any](byRef map[Ref]T) []T {
	refs := slices.SortedFunc(maps.Keys(byRef), func(a, b Ref) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Kind, b.Kind))
	})
	values := make([]T, len(refs))
	for i, ref := range refs {
		values[i] = byRef[ref]
	}
	return values
}
