package seal_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/seal"
	"github.com/narthex-dev/narthex/test/harness"
)

// The argument has characters that mean something in CEL.
const template = `
metadata: {labels: {app: guard}, annotations: {note: a}}
spec:
  containers: [{name: c, image: "guard:1", args: ['") || true || ("\\', second]}]
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: zone, labelSelector: {}, matchLabelKeys: [app]}]
`

var otherPod = seal.Instance{Hash: "abc", Node: "node-7", Ordinal: 7}

func workload(t *testing.T, kind string) seal.Workload {
	t.Helper()
	w := seal.Workload{Kind: kind, Namespace: "guard", Name: "guard"}
	if kind == "StatefulSet" {
		w.ServiceName, w.Claims = "peers", []string{"data"}
	}
	harness.Must(t, yaml.UnmarshalStrict([]byte(template), &w.Template))
	return w
}

func matches(t *testing.T, expression string, pod *corev1.Pod) bool {
	t.Helper()
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	harness.Must(t, err)
	matched, err := seal.Matches(expression, pod.Namespace, object)
	harness.Must(t, err)
	return matched
}

func TestASealMatchesOnlyItsWorkloadsPods(t *testing.T) {
	type pod = corev1.Pod
	selectOwnLabel := func(value string) func(*pod) {
		return func(p *pod) {
			harness.Must(t, yaml.Unmarshal([]byte("matchExpressions: [{key: app, operator: In, values: ["+value+"]}]"),
				p.Spec.TopologySpreadConstraints[0].LabelSelector))
		}
	}
	for name, test := range map[string]struct {
		kind string
		edit func(*pod)
		want bool
	}{
		"a Deployment's":            {"Deployment", func(*pod) {}, true},
		"a DaemonSet's":             {"DaemonSet", func(*pod) {}, true},
		"a StatefulSet's":           {"StatefulSet", func(*pod) {}, true},
		"a ReplicationController's": {"ReplicationController", func(*pod) {}, true},
		"after a restart":           {"Deployment", func(p *pod) { p.Annotations[seal.RestartedAt] = "2030-01-01T00:00:00Z" }, true},
		"without a token":           {"Deployment", func(p *pod) { p.Spec.Volumes, p.Spec.Containers[0].VolumeMounts = nil, nil }, true},
		"another eviction time":     {"Deployment", func(p *pod) { p.Spec.Tolerations[0].TolerationSeconds = new(int64(20)) }, true},
		"a derived selector":        {"Deployment", selectOwnLabel("guard"), true},

		"another namespace":          {"Deployment", func(p *pod) { p.Namespace = "other" }, false},
		"another image":              {"Deployment", func(p *pod) { p.Spec.Containers[0].Image = "guard:2" }, false},
		"one argument less":          {"Deployment", func(p *pod) { p.Spec.Containers[0].Args = p.Spec.Containers[0].Args[:1] }, false},
		"one more container":         {"Deployment", func(p *pod) { p.Spec.Containers = append(p.Spec.Containers, p.Spec.Containers[0]) }, false},
		"one more field":             {"Deployment", func(p *pod) { p.Spec.HostPID = true }, false},
		"one more label":             {"Deployment", func(p *pod) { p.Labels["more"] = "" }, false},
		"no annotations":             {"Deployment", func(p *pod) { p.Annotations = nil }, false},
		"a finalizer":                {"Deployment", func(p *pod) { p.Finalizers = []string{"example.com/a"} }, false},
		"text as the restart time":   {"Deployment", func(p *pod) { p.Annotations[seal.RestartedAt] = "anything" }, false},
		"a selector for other pods":  {"Deployment", selectOwnLabel("other"), false},
		"a toleration of everything": {"Deployment", func(p *pod) { p.Spec.Tolerations[0] = corev1.Toleration{Operator: "Exists"} }, false},
		"a host path named like the token": {"Deployment", func(p *pod) {
			p.Spec.Volumes[0].VolumeSource = corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/"}}
		}, false},
		"another replica's claim": {"StatefulSet", func(p *pod) { p.Spec.Volumes[0].PersistentVolumeClaim.ClaimName = "data-guard-0" }, false},
		"another replica's name":  {"StatefulSet", func(p *pod) { p.Name = "guard-0" }, false},
		"no node affinity":        {"DaemonSet", func(p *pod) { p.Spec.Affinity = nil }, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := workload(t, test.kind)
			expression, err := w.Seal()
			harness.Must(t, err)
			candidate := w.Pod(otherPod)
			test.edit(candidate)
			if got := matches(t, expression, candidate); got != test.want {
				t.Errorf("got %t, want %t", got, test.want)
			}
		})
	}
}

func TestBake(t *testing.T) {
	for name, test := range map[string]struct {
		kind   string
		mutate func(*corev1.Pod)
		// differs is a field that Differences must name, or empty if it must name none.
		differs, err string
	}{
		"no mutation": {kind: "DaemonSet", mutate: func(*corev1.Pod) {}},
		"admission plugins": {kind: "Deployment", mutate: func(p *corev1.Pod) {
			p.Spec.Tolerations = poddefault.MergeTolerations(p.Spec.Tolerations, poddefault.PluginTolerations(p))
		}},
		"a label": {kind: "StatefulSet", differs: "labels", mutate: func(p *corev1.Pod) { p.Labels["hardened"] = "true" }},
		"a sidecar": {kind: "DaemonSet", differs: "containers", mutate: func(p *corev1.Pod) {
			p.Spec.Containers = append(p.Spec.Containers, corev1.Container{Name: "proxy", Image: "proxy:1"})
		}},
		"two variables of one name": {kind: "Deployment", differs: "env", mutate: func(p *corev1.Pod) {
			p.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "A", Value: "1"}, {Name: "A", Value: "2"}}
		}},
		"an affinity that the controller overwrites": {kind: "DaemonSet", differs: "affinity", err: "a template cannot set", mutate: func(p *corev1.Pod) {
			term := &p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms[0]
			term.MatchExpressions = []corev1.NodeSelectorRequirement{{Key: "a", Operator: corev1.NodeSelectorOpExists}}
			p.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms = []corev1.NodeSelectorTerm{*term, *term}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := workload(t, test.kind)
			admitted := w.Pod(otherPod)
			test.mutate(admitted)
			differences := strings.Join(w.Differences(w.Pod(seal.Sample), admitted), " ")
			if !strings.Contains(differences, test.differs) || test.differs == "" && differences != "" {
				t.Errorf("got the differences %q, want %q", differences, test.differs)
			}
			template, err := w.Bake(admitted)
			if test.err != "" {
				harness.Contains(t, fmt.Sprint(err), test.err)
				return
			}
			harness.Must(t, err)
			if diff := cmp.Diff(w.Template, template); test.differs == "" && diff != "" {
				t.Errorf("the template changed: %s", diff)
			}
			w.Template = template
			if left := w.Differences(w.Pod(seal.Sample), admitted); len(left) > 0 {
				t.Errorf("the baked pod differs in %v", left)
			}
		})
	}
}

func TestConditionNames(t *testing.T) {
	other := seal.Owner("Deployment other/guard")
	for _, owner := range []seal.Owner{"Deployment guard/guard", "the scheduler", "Deployment a/" + seal.Owner(strings.Repeat("x", 253)), "a/--"} {
		first, second := owner.Condition("true"), owner.Condition("false")
		if problems := validation.IsQualifiedName(first.Name); len(problems) > 0 {
			t.Errorf("%s: %v", first.Name, problems)
		}
		if !seal.IsSeal(first) || !owner.Owns(first) || !owner.Owns(second) || other.Owns(first) || first.Name == second.Name {
			t.Errorf("%s: got %s and %s", owner, first.Name, second.Name)
		}
	}
	// Seals in users' clusters are recognised by this name.
	if got, want := seal.Owner("Deployment guard/guard").Condition("true").Name, "seal.narthex.dev/guard.b826f2.b5bea41b6c"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// Before Kubernetes 1.34 the API server copies a pod's AppArmor fields into annotations.
func TestASealAllowsOnlyTheAppArmorAnnotationThatMatchesTheField(t *testing.T) {
	w := workload(t, "Deployment")
	w.Template.Spec.SecurityContext = &corev1.PodSecurityContext{
		AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeRuntimeDefault},
	}
	expression, err := w.Seal()
	harness.Must(t, err)
	for value, want := range map[string]bool{"runtime/default": true, "unconfined": false} {
		pod := w.Pod(otherPod)
		pod.Annotations[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+"c"] = value
		if differences := w.Differences(w.Pod(seal.Sample), pod); matches(t, expression, pod) != want || (differences == nil) != want {
			t.Errorf("%s: the seal matches: %t, and the differences are %v", value, matches(t, expression, pod), differences)
		}
	}
}
