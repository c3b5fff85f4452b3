// Package scope does set arithmetic on label selectors.
package scope

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Subject is the object whose labels a requirement reads.
type Subject int

// The subjects.
const (
	Namespace Subject = iota
	Pod
	Tenant
	// TenantName has one label, with an empty key, when the pod has a tenant.
	TenantName
)

// Label is one label of one subject.
type Label struct {
	Subject Subject
	Key     string
}

// Requirement is one condition on one label.
type Requirement struct {
	Label
	Operator metav1.LabelSelectorOperator
	// Values is sorted and has no repeats.
	Values []string
}

// Require returns a Requirement with its values in order.
func Require(label Label, operator metav1.LabelSelectorOperator, values ...string) Requirement {
	return Requirement{Label: label, Operator: operator, Values: slices.Compact(slices.Sorted(slices.Values(values)))}
}

// Allows reports whether a label with this value, or an absent one, meets r.
func (r Requirement) Allows(value string, present bool) bool {
	_, listed := slices.BinarySearch(r.Values, value)
	switch r.Operator {
	case metav1.LabelSelectorOpIn:
		return present && listed
	case metav1.LabelSelectorOpNotIn:
		return !present || !listed
	case metav1.LabelSelectorOpExists:
		return present
	default:
		return !present
	}
}

// Not returns the requirement that holds exactly when r does not.
func (r Requirement) Not() Requirement {
	switch r.Operator {
	case metav1.LabelSelectorOpIn:
		r.Operator = metav1.LabelSelectorOpNotIn
	case metav1.LabelSelectorOpNotIn:
		r.Operator = metav1.LabelSelectorOpIn
	case metav1.LabelSelectorOpExists:
		r.Operator = metav1.LabelSelectorOpDoesNotExist
	default:
		r.Operator = metav1.LabelSelectorOpExists
	}
	return r
}

func compareRequirements(a, b Requirement) int {
	return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Key, b.Key),
		cmp.Compare(a.Operator, b.Operator), slices.Compare(a.Values, b.Values))
}

// Scope is the set of pods that meet all its requirements. An empty one holds every pod.
type Scope []Requirement

// FromSelector converts a valid selector on subject. Nil requires nothing.
func FromSelector(subject Subject, selector *metav1.LabelSelector) Scope {
	if selector == nil {
		return nil
	}
	var s Scope
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		s = append(s, Require(Label{subject, key}, metav1.LabelSelectorOpIn, selector.MatchLabels[key]))
	}
	for _, e := range selector.MatchExpressions {
		s = append(s, Require(Label{subject, e.Key}, e.Operator, e.Values...))
	}
	return s
}

// Selector returns the requirements on one subject as a selector.
func (s Scope) Selector(subject Subject) *metav1.LabelSelector {
	selector := &metav1.LabelSelector{}
	for _, r := range s {
		if r.Subject == subject {
			selector.MatchExpressions = append(selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: r.Key, Operator: r.Operator, Values: slices.Clone(r.Values)})
		}
	}
	return selector
}

// And returns the pods of s that also meet more.
func (s Scope) And(more ...Requirement) Scope {
	both := slices.Concat(s, more)
	slices.SortFunc(both, compareRequirements)
	return slices.CompactFunc(both, func(a, b Requirement) bool { return compareRequirements(a, b) == 0 })
}

// Without drops the requirements on one subject.
func (s Scope) Without(subject Subject) Scope {
	return slices.DeleteFunc(slices.Clone(s), func(r Requirement) bool { return r.Subject == subject })
}

// Reads reports whether s has a requirement on subject.
func (s Scope) Reads(subject Subject) bool {
	return slices.ContainsFunc(s, func(r Requirement) bool { return r.Subject == subject })
}

// Overlaps reports whether some pod could be in both scopes.
func (s Scope) Overlaps(other Scope) bool { return !slices.Concat(s, other).Empty() }

// Empty reports whether no pod can meet all the requirements.
func (s Scope) Empty() bool {
	return slices.ContainsFunc(s, func(r Requirement) bool {
		allows := func(value string, present bool) bool {
			return !slices.ContainsFunc(s, func(o Requirement) bool { return o.Label == r.Label && !o.Allows(value, present) })
		}
		switch r.Operator {
		case metav1.LabelSelectorOpIn:
			return !slices.ContainsFunc(r.Values, func(value string) bool { return allows(value, true) })
		case metav1.LabelSelectorOpDoesNotExist:
			return !allows("", false)
		default:
			return false
		}
	})
}
