package lockout_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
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

func (dryRunner) Survivor(context.Context, seal.Workload, time.Time) (*corev1.Pod, error) {
	return nil, nil
}

func TestASealOfTheFirstReleaseStaysUnlessItDoesNotFit(t *testing.T) {
	sealed, err := os.ReadFile("testdata/first-release-seal.yaml")
	harness.Must(t, err)
	for name, test := range map[string]struct {
		options  lockout.CureOptions
		replaced bool
	}{
		"files":             {},
		"pruned":            {options: lockout.CureOptions{Prune: true}},
		"a plain cluster":   {options: lockout.CureOptions{Witness: dryRunner{}}},
		"admission plugins": {options: lockout.CureOptions{Witness: dryRunner{plugins: true}}, replaced: true},
		"a locked cluster":  {options: lockout.CureOptions{Witness: dryRunner{err: errors.New("failed calling webhook")}}, replaced: true},
	} {
		t.Run(name, func(t *testing.T) {
			objects, err := manifest.ReadObjects([]string{"-"}, strings.NewReader(string(sealed)))
			harness.Must(t, err)
			cluster := lockout.NewCluster()
			harness.Must(t, cluster.AddFiles(objects, "default"))
			p, err := cluster.Cure(t.Context(), test.options)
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
