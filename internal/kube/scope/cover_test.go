package scope

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/narthex-dev/narthex/test/seeded"
)

var keys = []string{"a", "b", "c"}

var scopes = rapid.SliceOfN(rapid.Custom(func(t *rapid.T) Requirement {
	label := Label{Key: rapid.SampledFrom(keys).Draw(t, "key")}
	operator := rapid.SampledFrom([]metav1.LabelSelectorOperator{"In", "In", "NotIn", "Exists", "DoesNotExist"}).Draw(t, "operator")
	if operator == "Exists" || operator == "DoesNotExist" {
		return Require(label, operator)
	}
	return Require(label, operator, rapid.SliceOfN(rapid.SampledFrom([]string{"x", "y", ""}), 1, 2).Draw(t, "values")...)
}), 0, 3)

// everyLabelSet has each key absent, with each value that scopes use, and with another.
func everyLabelSet() []labels.Set {
	sets := []labels.Set{{}}
	for _, key := range keys {
		for _, set := range slices.Clone(sets) {
			for _, value := range []string{"x", "y", "", "other"} {
				sets = append(sets, labels.Merge(set, labels.Set{key: value}))
			}
		}
	}
	return sets
}

// holders counts by Kubernetes' own selector code.
func holders(t *rapid.T, all []Scope, set labels.Set) (count int) {
	for _, s := range all {
		selector, err := metav1.LabelSelectorAsSelector(s.Selector(Namespace))
		if err != nil {
			t.Fatal(err)
		}
		if selector.Matches(set) {
			count++
		}
	}
	return count
}

func TestEmptyAgreesWithKubernetes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		s := Scope(scopes.Draw(t, "scope"))
		some := slices.ContainsFunc(everyLabelSet(), func(set labels.Set) bool { return holders(t, []Scope{s}, set) > 0 })
		if some == s.Empty() {
			t.Fatalf("Empty is %t", s.Empty())
		}
	})
}

func TestCoverMatchesEveryPodExactlyOnce(t *testing.T) {
	const ample = 1000
	seeded.Check(t, func(t *rapid.T) {
		var given []Scope
		for range rapid.IntRange(0, 5).Draw(t, "scopes") {
			given = append(given, scopes.Draw(t, "scope"))
		}
		for _, limit := range []int{1, 2, ample} {
			cover := Cover(given, limit)
			for _, set := range everyLabelSet() {
				want, got := min(1, holders(t, given, set)), holders(t, cover, set)
				if len(cover) > limit || got > 1 || got < want || limit == ample && got != want {
					t.Fatalf("with limit %d, %v is in %d of %v", limit, set, got, cover)
				}
			}
		}
	})
}

func TestOnePolicyForEachTeamMakesOneSelector(t *testing.T) {
	var teams []Scope
	for i := range 100 {
		teams = append(teams, FromSelector(Namespace, &metav1.LabelSelector{
			MatchLabels: map[string]string{"team": fmt.Sprint(i), "tier": "untrusted"},
		}))
	}
	if cover := Cover(teams, 8); len(cover) != 1 || len(cover[0]) != 2 || len(cover[0][0].Values) != 100 {
		t.Errorf("got %v", cover)
	}
}
