package store_test

import (
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
)

const (
	valid   = `{steps: [{uses: nodeSelector, with: {labels: {pool: current}}}]}`
	earlier = `{steps: [{uses: nodeSelector, with: {labels: {pool: earlier}}}]}`
	invalid = `{steps: [{uses: noSuchStep}]}`
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func podPolicy(t *testing.T, name, spec, status string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := object.UnmarshalJSON(policytest.JSON(t, "{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, "+
		"metadata: {name: "+name+", generation: 2}, spec: "+spec+", status: "+status+"}")); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestWhichSpecIsInForce(t *testing.T) {
	suspendedUntil := func(hour string) string {
		return `{suspensions: [{from: "2030-01-01T10:00:00Z", until: "2030-01-01T` + hour + `:00:00Z", by: admin}]}`
	}
	for name, test := range map[string]struct{ spec, status, state, pool string }{
		"a valid spec":                 {valid, "{}", v1alpha1.ReasonActive, "current"},
		"a valid spec after another":   {valid, "{lastGood: {generation: 1, spec: " + earlier + "}}", v1alpha1.ReasonActive, "current"},
		"an invalid spec after a good": {invalid, "{lastGood: {generation: 1, spec: " + earlier + "}}", v1alpha1.ReasonHeld, "earlier"},
		"an invalid first spec":        {invalid, "{}", v1alpha1.ReasonRefusing, "refused"},
		"two invalid specs":            {invalid, "{lastGood: {generation: 1, spec: " + invalid + "}}", v1alpha1.ReasonRefusing, "refused"},
		"a suspension":                 {valid, suspendedUntil("13"), v1alpha1.ReasonSuspended, ""},
		"a suspension that has ended":  {valid, suspendedUntil("11"), v1alpha1.ReasonActive, "current"},
	} {
		t.Run(name, func(t *testing.T) {
			policies := store.New(policytest.Catalog(t), clocktesting.NewFakePassiveClock(noon))
			if err := policies.Put(podPolicy(t, "p", test.spec, test.status)); err != nil {
				t.Fatal(err)
			}
			in := policytest.Create(t, "{spec: {containers: [{name: app, image: app}]}}")
			in.Now = noon
			result, pool := policies.Chain().Mutate(t.Context(), in), "refused"
			if len(result.Failures) == 0 {
				pool = result.Pod.Spec.NodeSelector["pool"]
			}
			if state := policies.Entries()[0].State(noon); state != test.state || pool != test.pool {
				t.Errorf("got the state %s and the pool %q, want %s and %q", state, pool, test.state, test.pool)
			}
		})
	}
}

func TestEntriesAreSortedAndCanBeDeleted(t *testing.T) {
	policies := store.New(policytest.Catalog(t), clocktesting.NewFakePassiveClock(noon))
	for _, name := range []string{"c", "a", "b"} {
		if err := policies.Put(podPolicy(t, name, valid, "{}")); err != nil {
			t.Fatal(err)
		}
	}
	policies.Delete("b")
	var names []string
	for _, entry := range policies.Entries() {
		names = append(names, entry.Object.GetName())
	}
	if !slices.Equal(names, []string{"a", "c"}) {
		t.Errorf("got %q", names)
	}
}

func TestAStatusWriteKeepsTheFieldsOfANewerRelease(t *testing.T) {
	const from = `from: "2030-01-01T10:00:00Z", by: admin`
	record, err := store.Read(podPolicy(t, "p", valid, `{newer: 1, suspensions: [{`+from+`, until: "2030-01-01T13:00:00Z", ticket: x}]}`))
	if err != nil {
		t.Fatal(err)
	}
	record.Status.Suspensions[0].Until = metav1.NewTime(noon)
	got, err := record.WithStatus(v1alpha1.PodPolicyStatus{Suspensions: record.Status.Suspensions})
	if err != nil {
		t.Fatal(err)
	}
	want := podPolicy(t, "p", valid, `{newer: 1, suspensions: [{`+from+`, until: "2030-01-01T12:00:00Z", ticket: x}]}`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
