package peerpods

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

const external = "provider: {external: {}}"

// fixture is one test's namespace, and the pool and runtime class of the same name.
type fixture struct {
	*testing.T
	*harness.Client
	name string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, Client: harness.NewClient(t, cluster.Config), name: "t-" + rand.String(8)}
	f.AddNamespace(t, f.name, map[string]string{"test": f.name})
	return f
}

func (f *fixture) must(err error) { f.Helper(); harness.Must(f, err) }

func (f *fixture) ctx() context.Context { return context.WithoutCancel(f.Context()) }

func (f *fixture) namespace(suffix string, labels map[string]string) string {
	creator := f.Client
	if labels[v1alpha1.TenantLabel] != "" {
		config, err := cluster.ConfigFor("system:serviceaccount:kube-system:narthex-tenants", "system:masters")
		f.must(err)
		creator, labels["narthex.dev/tenant-id"] = harness.NewClient(f, config), "id"
	}
	creator.AddNamespace(f, f.name+"-"+suffix, labels)
	return f.name + "-" + suffix
}

// addPool returns once the pool's pods are sized. When the test ends the pool must go by itself, after its pods.
func (f *fixture) addPool(spec ...string) {
	f.Helper()
	pool := harness.Parse(f, "{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: %s}, spec: {runtimeClassName: %[1]s, %s}}",
		f.name, strings.Join(spec, ", "))
	f.must(f.Create(f.Context(), pool, client.FieldValidation("Strict")))
	f.Cleanup(f.removePool)
	f.awaitPool("to be ready", func(p *v1alpha1.VMPool) bool {
		return meta.IsStatusConditionTrue(p.Status.Conditions, v1alpha1.ConditionReady)
	})
	harness.Eventually(f, "sizing", func() error {
		pod := f.pod("probe")
		return errors.Join(f.Create(f.Context(), pod, client.DryRunAll),
			harness.Expect(pod.Labels[v1alpha1.VMPoolLabel] == f.name, pod.Labels))
	})
}

func (f *fixture) removePool() {
	f.Helper()
	pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}
	f.must(client.IgnoreNotFound(f.Delete(f.ctx(), pool)))
	for _, pod := range f.pods() {
		f.remove(&pod)
	}
	harness.Eventually(f, "the pool to go", func() error {
		return harness.Expect(apierrors.IsNotFound(f.Get(f.ctx(), client.ObjectKeyFromObject(pool), pool)), pool.Status)
	})
}

func (f *fixture) awaitPool(what string, holds func(*v1alpha1.VMPool) bool) {
	f.Helper()
	harness.Eventually(f, "the pool "+what, func() error {
		pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}
		f.Reload(f, pool)
		return harness.Expect(pool.Status.ObservedGeneration == pool.Generation && holds(pool), pool.Status)
	})
}

func (f *fixture) awaitUse(used, waiting int) {
	f.Helper()
	f.awaitPool(fmt.Sprintf("to have %d in use and %d waiting", used, waiting), func(p *v1alpha1.VMPool) bool {
		return p.Status.Used.VMs == int64(used) && p.Status.Waiting == int32(waiting)
	})
}

func (f *fixture) merge(patch string) client.Patch {
	data, err := yaml.YAMLToJSON([]byte(patch))
	f.must(err)
	return client.RawPatch("application/merge-patch+json", data)
}

func (f *fixture) changePool(spec string) error {
	return f.Patch(f.Context(), &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}, f.merge("spec: {"+spec+"}"))
}

// pod returns a peer pod with the given members of spec. Its name may start with "namespace/".
func (f *fixture) pod(name string, spec ...string) *corev1.Pod {
	f.Helper()
	pod := harness.Pod(f.name, name)
	if namespace, rest, elsewhere := strings.Cut(name, "/"); elsewhere {
		pod.Namespace, pod.Name = namespace, rest
	}
	pod.Spec.RuntimeClassName = new(f.name)
	f.must(yaml.UnmarshalStrict([]byte("{"+strings.Join(spec, ", ")+"}"), &pod.Spec))
	return pod
}

func (f *fixture) create(name string, spec ...string) *corev1.Pod {
	f.Helper()
	pod := f.pod(name, spec...)
	f.must(f.Create(f.Context(), pod))
	return pod
}

func (f *fixture) run(name string, spec ...string) *corev1.Pod {
	f.Helper()
	return f.awaitRunning(f.create(name, spec...))
}

func (f *fixture) awaitRunning(pod *corev1.Pod) *corev1.Pod {
	f.Helper()
	harness.Eventually(f, pod.Name+" to run", func() error {
		f.Reload(f, pod)
		return harness.Expect(pod.Status.Phase == corev1.PodRunning, pod.Status)
	})
	return pod
}

func (f *fixture) remove(pod *corev1.Pod) {
	f.Helper()
	f.must(client.IgnoreNotFound(f.Delete(f.ctx(), pod, client.GracePeriodSeconds(0))))
}

func (f *fixture) finish(pod *corev1.Pod) {
	f.Helper()
	f.must(f.Status().Patch(f.Context(), pod, f.merge("status: {phase: Succeeded}")))
}

func (f *fixture) pods() []corev1.Pod {
	var pods corev1.PodList
	f.must(f.List(f.ctx(), &pods))
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Spec.RuntimeClassName == nil || *pod.Spec.RuntimeClassName != f.name
	})
}

func (f *fixture) awaitEvent(pod *corev1.Pod, parts ...string) {
	f.Helper()
	harness.Eventually(f, "an event about "+pod.Name, func() error {
		var events corev1.EventList
		var text string
		f.must(f.List(f.Context(), &events, client.MatchingFields{"involvedObject.uid": string(pod.UID)}))
		for _, event := range events.Items {
			text += event.Reason + ": " + event.Message + "\n"
		}
		return harness.Expect(!slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }), text)
	})
}

func (f *fixture) awaitMetric(part string) {
	f.Helper()
	harness.Eventually(f, part, func() error {
		return harness.Expect(strings.Contains(harness.Metrics(f, replica), part), "no such metric")
	})
}

// awaitStatus waits until "narthex status" has every part, whatever the spaces between its columns.
func (f *fixture) awaitStatus(exit int, parts ...string) {
	f.Helper()
	harness.Eventually(f, "the status", func() error {
		outcome := harness.Try(f, exec.CommandContext(f.Context(), os.Args[0], "status", "--kubeconfig="+cluster.Kubeconfig))
		text := strings.ReplaceAll(strings.Join(strings.Fields(outcome.Stdout), " "), f.name+": ", "")
		return harness.Expect(outcome.Status == exit &&
			!slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }), outcome)
	})
}
