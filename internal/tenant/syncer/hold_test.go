package syncer

import (
	"testing"
	"time"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

var earlier, later = time.Unix(100, 0), time.Unix(200, 0)

func TestNewHold(t *testing.T) {
	some := []difference{{state: v1alpha1.OnlyOnHost}}
	for name, c := range map[string]struct {
		synced, current Store
		differences     []difference
		want            string
	}{
		"the same store":                 {Store{"a", earlier}, Store{"a", later}, nil, ""},
		"the same store, and data gone":  {Store{"a", earlier}, Store{"a", earlier}, some, causeUnseenDeletion},
		"another cluster":                {Store{"a", earlier}, Store{"b", later}, nil, causeAnotherCluster},
		"a restore that changes nothing": {Store{"a", later}, Store{"a", earlier}, nil, ""},
		"a restore":                      {Store{"a", later}, Store{"a", earlier}, some, causeRestored},
		"a new tenant":                   {Store{}, Store{Cluster: "a"}, nil, ""},
		"adopted by the wrong cluster":   {Store{}, Store{Cluster: "a"}, some, causeNeverSynced},
		"adopted, and data gone":         {Store{}, Store{"a", earlier}, some, causeUnseenDeletion},
	} {
		got := ""
		if hold := newHold(c.synced, c.current, c.differences); hold != nil {
			got = hold.Cause
		}
		if got != c.want {
			t.Errorf("%s: got the cause %q, want %q", name, got, c.want)
		}
	}
}

func TestAHoldCountsMoreDifferencesThanItLists(t *testing.T) {
	hold := newHold(Store{"a", later}, Store{"a", earlier}, make([]difference, maxListedDifferences+1))
	if hold.Count != maxListedDifferences+1 || len(hold.Differences) != maxListedDifferences {
		t.Errorf("it counts %d and lists %d", hold.Count, len(hold.Differences))
	}
}

func TestADecisionAppliesOnlyToTheDataThatItWasAbout(t *testing.T) {
	synced, current, claim := Store{"a", later}, Store{"a", earlier}, difference{data: sourceWith("claim")}
	annotation := newHold(synced, current, []difference{claim}).Decision(v1alpha1.DispositionDelete)
	for name, c := range map[string]struct {
		hold *v1alpha1.TenantHold
		want v1alpha1.Disposition
	}{
		"the same hold":   {newHold(synced, current, []difference{claim}), v1alpha1.DispositionDelete},
		"one more pod":    {newHold(synced, current, []difference{claim, {}}), v1alpha1.DispositionDelete},
		"one more claim":  {newHold(synced, current, []difference{claim, {data: sourceWith("other")}}), ""},
		"another restore": {newHold(synced, Store{"a", earlier.Add(-time.Second)}, []difference{claim}), ""},
		"no hold":         {nil, ""},
	} {
		if got := decisionOn(c.hold, annotation); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestACheckpointGrowsEvenIfTheClockIsBehind(t *testing.T) {
	for _, now := range []time.Time{earlier, later, later.Add(time.Nanosecond)} {
		if got := nextCheckpoint(now, earlier, later); !got.Equal(later.Add(time.Microsecond)) {
			t.Errorf("at %v the next is %v", now, got)
		}
	}
}
