package cure_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/lockout/cure"
	"github.com/narthex-dev/narthex/internal/lockout/load"
	. "github.com/narthex-dev/narthex/internal/lockout/lockouttest" //nolint:revive // the fixtures read as a language
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/seal"
	"github.com/narthex-dev/narthex/test/harness"
)

// fakeProber is a cluster whose admission is one function.
type fakeProber struct {
	admit func(*corev1.Pod) error
	// admittedEarlier made the surviving pod. It is nil if there is none.
	admittedEarlier func(*corev1.Pod) error
}

func (f fakeProber) DryRun(_ context.Context, w seal.Workload, i seal.Instance) (*corev1.Pod, error) {
	pod := w.Pod(i)
	return pod, f.admit(pod)
}

func (f fakeProber) SurvivingPod(_ context.Context, w seal.Workload, _ time.Time) (*corev1.Pod, error) {
	if f.admittedEarlier == nil {
		return nil, nil
	}
	pod := w.Pod(seal.Sample)
	pod.Name = "survivor"
	return pod, f.admittedEarlier(pod)
}

func allow(*corev1.Pod) error  { return nil }
func deny(*corev1.Pod) error   { return cure.DeniedError("not this one") }
func isDown(*corev1.Pod) error { return errors.New("failed calling webhook") }

func addLabel(pod *corev1.Pod) error {
	pod.Labels["hardened"] = "true"
	return nil
}

// loadLive reads manifests as if they came from a cluster.
func loadLive(t *testing.T, source string) *model.Cluster {
	t.Helper()
	b := load.NewBuilder()
	for _, o := range Parse(t, source) {
		data, err := o.JSON()
		harness.Must(t, err)
		harness.Must(t, b.AddLive(o.GroupKind(), data))
	}
	return b.Build()
}

func TestVerification(t *testing.T) {
	// Only the first webhook must be skipped. The others matter if a webhook might mutate the pod again, or if its template changes.
	const sameServer = "clientConfig: {service: {namespace: guard, name: guard}}"
	source := Server("guard") + Guard(NewPods) + Webhook("Mutating", "optional", NewPods, sameServer, "failurePolicy: Ignore") +
		Webhook("Validating", "workloads", On("UPDATE", "deployments"), sameServer)
	for name, test := range map[string]struct {
		prober     fakeProber
		unverified bool
		// The counts of the plan's changes.
		seals, templates, temporary int
		says                        string
	}{
		"admitted": {prober: fakeProber{admit: allow}, seals: 1},
		"denied":   {prober: fakeProber{admit: deny}, unverified: true, says: "cannot be sealed: not this one"},
		"mutated":  {prober: fakeProber{admit: addLabel}, seals: 1, templates: 1, says: "Baked into Deployment guard/guard"},
		"mutated on every pass": {seals: 2, templates: 1, says: "args", prober: fakeProber{admit: func(pod *corev1.Pod) error {
			pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "--hardened")
			return nil
		}}},
		"mutated differently for each pod": {says: "its own spec.hostname", prober: fakeProber{admit: func(pod *corev1.Pod) error {
			pod.Spec.Hostname = pod.GenerateName
			return nil
		}}},
		"down":                     {prober: fakeProber{admit: isDown}, says: "pass --unverified"},
		"down, and unverified":     {prober: fakeProber{admit: isDown}, unverified: true, seals: 1, says: "Not verified"},
		"down, with a pod":         {prober: fakeProber{isDown, allow}, seals: 1, says: "taken from its pod survivor"},
		"down, with a mutated pod": {prober: fakeProber{isDown, addLabel}, seals: 2, templates: 1, temporary: 1, says: "Baked into"},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := loadLive(t, source)
			p, err := cure.NewPlan(t.Context(), cluster, cure.Options{Now: Now, Prober: test.prober, Unverified: test.unverified})
			harness.Must(t, err)
			said := strings.Join(slices.Concat(p.Notes, p.Obstacles), "\n")
			if p.Cured() != (test.seals > 0) || len(p.Conditions) != test.seals || len(p.Templates) != test.templates ||
				len(p.Temporary) != test.temporary || !strings.Contains(said, test.says) || test.says == "" && said != "" {
				t.Errorf("got %s, %d seals, %d templates and %d temporary conditions:\n%s",
					p.After.Verdict, len(p.Conditions), len(p.Templates), len(p.Temporary), said)
			}
			if diff := cmp.Diff(loadLive(t, source), cluster); diff != "" {
				t.Errorf("the model changed: %s", diff)
			}
		})
	}
}

func TestADeniedPodLeadsToAnotherCure(t *testing.T) {
	source := Server("guard") + Guard(NewPods, Except("guard")) + Server("mesh") + Webhook("Mutating", "mesh", NewPods, Except("mesh"))
	p, err := cure.NewPlan(t.Context(), loadLive(t, source), cure.Options{Prober: fakeProber{admit: func(pod *corev1.Pod) error {
		if pod.Namespace == "mesh" {
			return deny(pod)
		}
		return nil
	}}})
	harness.Must(t, err)
	if diff := cmp.Diff([]string{"mesh: Deployment guard/guard"}, skips(p)); diff != "" {
		t.Error(diff)
	}
}

func TestPruningDropsTheSealOfADeniedPodEvenIfTheClusterThenLocks(t *testing.T) {
	_, sealed := sealFiles(t, Server("guard")+Guard(NewPods), false)
	p, err := cure.NewPlan(t.Context(), loadLive(t, sealed), cure.Options{Prune: true, Prober: fakeProber{admit: deny}})
	harness.Must(t, err)
	if p.Cured() || len(p.Dropped) != 1 || len(p.Conditions) != 1 || len(p.Conditions[0].Remove) != 1 || len(p.Conditions[0].Add) != 0 {
		t.Errorf("got %+v", p)
	}
}

func TestACancelledRunGivesNoPlan(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	p, err := cure.NewPlan(ctx, loadLive(t, Server("guard")+Guard(NewPods)), cure.Options{Unverified: true, Prober: fakeProber{admit: isDown}})
	if p != nil || !errors.Is(err, context.Canceled) {
		t.Errorf("got %+v, %v", p, err)
	}
}
