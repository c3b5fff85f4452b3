package v1alpha1

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func TestSuspensionAt(t *testing.T) {
	until := func(by string, offset time.Duration) Suspension {
		return Suspension{By: by, Until: metav1.NewTime(noon.Add(offset))}
	}
	resumed := until("a", time.Hour)
	resumed.ResumedBy = "b"
	for name, test := range map[string]struct {
		suspensions []Suspension
		wantBy      string
	}{
		"none":                 {},
		"in force":             {[]Suspension{until("a", -time.Hour), until("b", time.Second)}, "b"},
		"ends at this instant": {suspensions: []Suspension{until("a", 0)}},
		"resumed early":        {suspensions: []Suspension{resumed}},
		"only the last counts": {suspensions: []Suspension{until("a", time.Hour), until("b", -time.Second)}},
	} {
		status, got := PodPolicyStatus{Suspensions: test.suspensions}, ""
		if suspension := status.SuspensionAt(noon); suspension != nil {
			got = suspension.By
		}
		if got != test.wantBy {
			t.Errorf("%s: got the suspension by %q, want %q", name, got, test.wantBy)
		}
	}
}

// These names are stored in clusters, so they must not change.
func TestDerivedNames(t *testing.T) {
	for _, test := range [][2]string{
		{PodVMName("uid", "0123456789abcdef"), "uid-0123456789ab"},
		{PodVMName("uid", "short"), "uid-short"},
		{(&PodVM{ObjectMeta: metav1.ObjectMeta{Name: "uid-short"}}).UserDataSecret(), "podvm-uid-short"},
		{(&TenantHold{ID: "42"}).Decision(DispositionKeep), "keep/42"},
		{(&TenantHold{ID: "42"}).Decision(DispositionDelete), "delete/42"},
	} {
		if test[0] != test[1] {
			t.Errorf("got %q, want %q", test[0], test[1])
		}
	}
}

func TestWhichPhasesCountAgainstTheLimits(t *testing.T) {
	for phase, want := range map[VMPhase]bool{
		"": false, VMPending: false, VMFailed: false,
		VMReserved: true, VMCreating: true, VMRunning: true, VMDeleting: true, "FromANewerRelease": true,
	} {
		if phase.Counts() != want {
			t.Errorf("%q: got %t", phase, !want)
		}
	}
}

func TestPoolsByClass(t *testing.T) {
	pool := func(name, class string, age time.Duration) VMPool {
		return VMPool{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(noon.Add(-age))},
			Spec:       VMPoolSpec{RuntimeClassName: class},
		}
	}
	got := PoolsByClass([]VMPool{
		pool("new", "by-age", 0), pool("old", "by-age", time.Hour), pool("newest", "by-age", -time.Hour),
		pool("b", "by-name", 0), pool("a", "by-name", 0), pool("only", "alone", 0),
	})
	for class, want := range map[string]string{"by-age": "old", "by-name": "a", "alone": "only"} {
		if got[class].Name != want {
			t.Errorf("%s: got %s, want %s", class, got[class].Name, want)
		}
	}
}
