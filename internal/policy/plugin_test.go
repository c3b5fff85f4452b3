package policy_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/internal/policy/steps"
	"github.com/narthex-dev/narthex/plugin"
)

type inert struct{}

func (*inert) Load(*field.Path) field.ErrorList { return nil }

type scripted struct {
	inert
	mutate func(*plugin.Request, *corev1.Pod) error
}

func (s *scripted) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	return s.mutate(req, pod)
}

func script(name string, mutate func(*plugin.Request, *corev1.Pod) error) plugin.Plugin {
	return plugin.Plugin{Name: name, New: func() plugin.Step { return &scripted{mutate: mutate} }}
}

func TestUnusablePluginsAreErrors(t *testing.T) {
	for want, plugins := range map[string][]plugin.Plugin{
		`plugin "sidecar": another step has that name`: {script("sidecar", nil)},
		`plugin "twice": another step has that name`:   {script("twice", nil), script("twice", nil)},
		`plugin "": a name must match`:                 {script("", nil)},
		`plugin "empty": it has no New function`:       {{Name: "empty"}},
		`plugin "inert": it implements neither`:        {plugin.Of[inert]("inert")},
	} {
		if _, err := policy.NewCatalog(steps.Builtin(), plugins); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestAFaultyPluginRefusesThePodAndTellsOnlyTheOperatorWhy(t *testing.T) {
	for name, test := range map[string]struct {
		fault           func(release <-chan struct{}, pod *corev1.Pod) error
		message, detail string
	}{
		"panic": {func(<-chan struct{}, *corev1.Pod) error { panic("private") }, "the step could not run", "panic: private"},
		"error": {func(<-chan struct{}, *corev1.Pod) error { return errors.New("private") }, "the step could not run", "private"},
		"hang":  {func(release <-chan struct{}, _ *corev1.Pod) error { <-release; return nil }, "the step timed out", "the limit is 2s"},
		"wrapped refusal": {func(<-chan struct{}, *corev1.Pod) error {
			return fmt.Errorf("private: %w", plugin.Refuse(nil, "public").WithDetail("why"))
		}, "public", "why"},
		"nil refusal": {func(<-chan struct{}, *corev1.Pod) error { return (*plugin.Refusal)(nil) }, "the step could not run", "nil"},
		"rename":      {func(_ <-chan struct{}, pod *corev1.Pod) error { pod.Name = "x"; return nil }, "the step could not run", "name"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				defer close(release)
				catalog := policytest.Catalog(t, script("faulty", func(req *plugin.Request, pod *corev1.Pod) error {
					pod.Spec.Hostname, req.Original.Spec.Hostname, req.Namespace.Labels["pool"] = "half", "half", "half"
					return test.fault(release, pod)
				}))
				in := policytest.Create(t, plainPod)
				result := policytest.Chain(t, catalog, "steps: [{uses: faulty}]").Run(t.Context(), in)
				wantFindings(t, result.Failures, `policy "p1", step "faulty": `+test.message)
				if !strings.Contains(result.Failures[0].Detail, test.detail) {
					t.Errorf("the detail is %q", result.Failures[0].Detail)
				}
				if result.Pod.Spec.Hostname != "" || in.Namespace.Labels["pool"] != "blue" {
					t.Error("the failed step's edits were kept")
				}
			})
		})
	}
}

func TestAPluginRunsInOrderAndSeesTheRequest(t *testing.T) {
	var seen string
	catalog := policytest.Catalog(t, script("observer", func(req *plugin.Request, pod *corev1.Pod) error {
		seen = fmt.Sprint(req.Operation, " ", req.Tenant.Name, " ", req.Original.Spec.NodeSelector, " ", pod.Spec.NodeSelector)
		return nil
	}))
	in := policytest.Create(t, podInPool("own"))
	in.Tenant = &plugin.Tenant{Name: "acme"}
	policytest.Chain(t, catalog, pin("before"), "steps: [{uses: observer}]", pin("after")).Mutate(t.Context(), in)
	if want := "Create acme map[pool:own] map[pool:before]"; seen != want {
		t.Errorf("got %q, want %q", seen, want)
	}
}
