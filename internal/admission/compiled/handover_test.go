package compiled

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
)

func TestAHandoverIsStaleOnlyIfWhatWasCompiledHasChanged(t *testing.T) {
	newPlan := func() registration.Plan {
		a, b := store.NewObject(), store.NewObject()
		a.SetUID("a")
		b.SetUID("b")
		return registration.Plan{Policies: []store.Record{{Object: a}, {Object: b}}, Classes: []string{"peer"}, Now: time.Unix(1000, 0)}
	}
	suspendUntil := func(second int64) func(*registration.Plan) {
		return func(p *registration.Plan) {
			p.Policies[0].Status.Suspensions = []v1alpha1.Suspension{{Until: metav1.Unix(second, 0)}}
		}
	}
	for name, test := range map[string]struct {
		change func(*registration.Plan)
		stale  bool
	}{
		"the order of a listing": {func(p *registration.Plan) { p.Policies[0], p.Policies[1] = p.Policies[1], p.Policies[0] }, false},
		"a status write":         {func(p *registration.Plan) { p.Policies[0].Object.SetResourceVersion("2") }, false},
		"an ended suspension":    {suspendUntil(999), false},
		"a suspension":           {suspendUntil(1001), true},
		"a new spec":             {func(p *registration.Plan) { p.Policies[0].Object.SetGeneration(2) }, true},
		"a recreated policy":     {func(p *registration.Plan) { p.Policies[0].Object.SetUID("c") }, true},
		"a deleted policy":       {func(p *registration.Plan) { p.Policies = p.Policies[:1] }, true},
		"a deleted pool":         {func(p *registration.Plan) { p.Classes = nil }, true},
	} {
		changed := newPlan()
		test.change(&changed)
		if stale := inputsOf(changed) != inputsOf(newPlan()); stale != test.stale {
			t.Errorf("%s: stale is %t", name, stale)
		}
	}
}
