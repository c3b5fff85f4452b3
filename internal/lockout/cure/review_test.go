package cure_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/lockout/cure"
	. "github.com/narthex-dev/narthex/internal/lockout/lockouttest" //nolint:revive // the fixtures read as a language
	"github.com/narthex-dev/narthex/internal/seal"
	"github.com/narthex-dev/narthex/test/harness"
)

// dryRunner is a cluster whose webhooks edit nothing.
type dryRunner struct {
	plugins bool
	err     error
}

func (d dryRunner) DryRun(_ context.Context, w seal.Workload, i seal.Instance) (*corev1.Pod, error) {
	pod := w.Pod(i)
	if d.plugins {
		pod.Spec.Tolerations = poddefault.MergeTolerations(pod.Spec.Tolerations, poddefault.PluginTolerations(pod))
	}
	return pod, d.err
}

func (dryRunner) SurvivingPod(context.Context, seal.Workload, time.Time) (*corev1.Pod, error) {
	return nil, nil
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
		"a plain cluster":   {options: cure.Options{Prober: dryRunner{}}},
		"admission plugins": {options: cure.Options{Prober: dryRunner{plugins: true}}, replaced: true},
		"a locked cluster":  {options: cure.Options{Prober: dryRunner{err: errors.New("failed calling webhook")}}, replaced: true},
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
