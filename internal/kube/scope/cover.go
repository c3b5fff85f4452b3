package scope

import (
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Cover returns at most limit disjoint scopes that together match every pod that the given scopes match. If the
// limit allows, they match no other pods. Otherwise they match more pods, never fewer.
func Cover(scopes []Scope, limit int) []Scope {
	var sorted []Scope
	for _, s := range scopes {
		if !s.Empty() {
			sorted = append(sorted, s.And())
		}
	}
	slices.SortFunc(sorted, func(a, b Scope) int { return slices.CompareFunc(a, b, compareRequirements) })
	if exact, ok := makeDisjoint(merge(sorted), limit); ok {
		return exact
	}
	if loose, ok := makeDisjoint(merge(loosen(sorted)), limit); ok {
		return loose
	}
	return []Scope{common(sorted)}
}

// merge joins scopes that differ only in the values of one In requirement.
func merge(scopes []Scope) []Scope {
	longest := 0
	for _, s := range scopes {
		longest = max(longest, len(s))
	}
	for position := range longest {
		scopes = mergeAt(scopes, position)
	}
	return scopes
}

func mergeAt(scopes []Scope, position int) []Scope {
	var merged []Scope
	byShape := map[string]int{}
	for _, s := range scopes {
		shape := slices.Clone(s)
		mergeable := position < len(s) && s[position].Operator == metav1.LabelSelectorOpIn
		if mergeable {
			shape[position].Values = nil
		}
		name := fmt.Sprintf("%#v", shape)
		if _, seen := byShape[name]; !seen {
			byShape[name] = len(merged)
			merged = append(merged, shape)
		}
		if mergeable {
			into := &merged[byShape[name]][position]
			into.Values = append(into.Values, s[position].Values...)
		}
	}
	for _, s := range merged {
		if position < len(s) {
			s[position] = Require(s[position].Label, s[position].Operator, s[position].Values...)
		}
	}
	return merged
}

// makeDisjoint removes from each scope the pods of the scopes before it. It fails if that needs more than limit scopes.
func makeDisjoint(scopes []Scope, limit int) ([]Scope, bool) {
	// Broad scopes go first, since they often contain the narrow ones.
	slices.SortStableFunc(scopes, func(a, b Scope) int { return len(a) - len(b) })
	var disjoint []Scope
	for _, s := range scopes {
		pieces := []Scope{s}
		for _, taken := range disjoint {
			var rest []Scope
			for _, piece := range pieces {
				rest = append(rest, piece.minus(taken)...)
			}
			pieces = rest
			if len(pieces) > limit {
				return nil, false
			}
		}
		disjoint = append(disjoint, pieces...)
		if len(disjoint) > limit {
			return nil, false
		}
	}
	return disjoint, true
}

func (s Scope) minus(other Scope) []Scope {
	if !s.Overlaps(other) {
		return []Scope{s}
	}
	var pieces []Scope
	for _, r := range other {
		if piece := s.And(r.Not()); !piece.Empty() {
			pieces = append(pieces, piece)
			s = s.And(r)
		}
	}
	return pieces
}

// loosen keeps only one In requirement of each scope: the one on the label that most scopes use.
func loosen(scopes []Scope) []Scope {
	uses := map[Label]int{}
	for _, s := range scopes {
		for _, r := range s {
			uses[r.Label]++
		}
	}
	loose := slices.Clone(scopes)
	for i, s := range scopes {
		maxUses := 0
		for _, r := range s {
			if r.Operator == metav1.LabelSelectorOpIn && uses[r.Label] > maxUses {
				loose[i], maxUses = Scope{r}, uses[r.Label]
			}
		}
	}
	return loose
}

// common returns the requirements that every scope implies.
func common(scopes []Scope) Scope {
	var shared Scope
	for _, r := range scopes[0] {
		if !slices.ContainsFunc(scopes, func(s Scope) bool { return s.Overlaps(Scope{r.Not()}) }) {
			shared = append(shared, r)
		}
	}
	return shared
}
