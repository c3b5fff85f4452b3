package cure_test

import (
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/lockout/cure"
	. "github.com/narthex-dev/narthex/internal/lockout/lockouttest" //nolint:revive // the fixtures read as a language
	"github.com/narthex-dev/narthex/test/harness"
)

func addPluginTolerations(pod *corev1.Pod) error {
	pod.Spec.Tolerations = poddefault.MergeTolerations(pod.Spec.Tolerations, poddefault.PluginTolerations(pod))
	return nil
}

func TestASealOfTheFirstReleaseStaysUnlessItDoesNotMatch(t *testing.T) {
	sealed, err := os.ReadFile("testdata/first-release-seal.yaml")
	harness.Must(t, err)
	for name, test := range map[string]struct {
		options  cure.Options
		replaced bool
	}{
		"files":             {},
		"pruned":            {options: cure.Options{Prune: true}},
		"a plain cluster":   {options: cure.Options{Prober: fakeProber{admit: allow}}},
		"admission plugins": {options: cure.Options{Prober: fakeProber{admit: addPluginTolerations}}, replaced: true},
		"a locked cluster":  {options: cure.Options{Prober: fakeProber{admit: isDown}}, replaced: true},
	} {
		t.Run(name, func(t *testing.T) {
			p, err := cure.NewPlan(t.Context(), Load(t, string(sealed)), test.options)
			harness.Must(t, err)
			if !p.Cured() || len(p.Templates) > 0 || (len(p.Conditions) > 0) != test.replaced {
				t.Fatalf("got %+v", p)
			}
			for _, change := range p.Conditions {
				if len(change.Add) != 1 || len(change.Remove) != 1 || !strings.Contains(change.Add[0].Expression, corev1.TaintNodeMemoryPressure) {
					t.Errorf("got %+v", change)
				}
			}
		})
	}
}
