package integration

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/test/harness"
)

const (
	checkStep      = "{uses: images, with: {allow: [example.com]}}"
	uncompiledStep = "{uses: sidecar, with: {container: {name: side, image: example.com/side}}}"
	foreign        = "containers: [{name: app, image: example.org/app}]"
)

// compilingMutations is compiling, for a test whose mutations must run in the API server.
func compilingMutations(t *testing.T) *fixture {
	t.Helper()
	harness.SkipBefore(t, cluster, "1.34", "MutatingAdmissionPolicy")
	return compiling(t)
}

// compiling returns a fixture whose Narthex compiles policies.
func compiling(t *testing.T) *fixture {
	t.Helper()
	f := newFixture(t)
	f.Cleanup(func() {
		harness.Eventually(t, "the compiled policies to go", func() error {
			err := f.Get(context.WithoutCancel(t.Context()), client.ObjectKey{Name: "narthex"}, &registrationv1.ValidatingAdmissionPolicy{})
			return harness.Expect(apierrors.IsNotFound(err), err)
		})
	})
	f.restartNarthex("--compile", "--compile-settle=2s")
	return f
}

// place applies the steps, and checks what the status says of where they run.
func (f *fixture) place(says string, steps ...string) {
	f.Helper()
	f.must(f.sync("steps: [" + strings.Join(steps, ", ") + "]"))
	conditions := f.AwaitPolicy(f, f.name, v1alpha1.ReasonActive).Status.Conditions
	harness.Contains(f, meta.FindStatusCondition(conditions, v1alpha1.ConditionInServer).Message, says)
}

const inServer = "judges new pods by itself"

func TestACompiledPolicyHoldsWithNarthexDown(t *testing.T) {
	f := compilingMutations(t)
	f.place(inServer, pinStep, checkStep, "{uses: securityDefaults}",
		"{uses: env, with: {vars: [{name: NOTE, value: "+policytest.HardToQuote+"}], onConflict: Keep}}")
	narthexExits(t, 0, "status")
	harness.Contains(t, narthexExits(t, 0, "check"), "recovers")
	f.stopNarthex()

	large := f.pod("large")
	for i := range 99 {
		large.Spec.Containers = append(large.Spec.Containers, corev1.Container{
			Name: fmt.Sprint("c", i), Image: "example.com/app:1", Env: []corev1.EnvVar{{Name: "A", Value: "b"}},
		})
	}
	got := f.admit(large).Spec
	last := got.Containers[99]
	if got.NodeSelector["pool"] != "sandbox" || *last.SecurityContext.AllowPrivilegeEscalation ||
		last.Env[1].Value != "a\"b\\c\n'''\\\" + é😀 ~/ %d ${x} variables.v1" {
		t.Errorf("got %v and %+v", got.NodeSelector, last)
	}
	for i := range large.Spec.Containers {
		large.Spec.Containers[i].Image = "example.org/app"
	}
	harness.Contains(t, fmt.Sprint(f.Create(t.Context(), large)), "ValidatingAdmissionPolicy 'narthex'",
		`step "images": spec.containers[app].image: "example.org/app" is not from`)
	stored := f.pod("stored")
	f.must(f.Create(t.Context(), stored))
	harness.Contains(t, fmt.Sprint(f.patch(stored, "", "spec: {"+foreign+"}")), "failed calling webhook")

	narthexExits(t, 0, "suspend", f.name, "--for", "1h")
	f.awaitPool("")
	f.admit(f.pod("free", foreign))
}

func TestSuspendingOnePolicyLeavesTheOthersCompiled(t *testing.T) {
	f, other := compilingMutations(t), newFixture(t)
	f.must(f.sync("steps: [" + pinStep + "], exemptions: [{step: nodeSelector, namespace: a, serviceAccount: b, reason: c}]"))
	other.place(inServer, pinStep)
	f.stopNarthex()
	narthexExits(t, 0, "suspend", other.name, "--for", "1h")
	other.awaitPool("")
	f.awaitPool("sandbox")
	narthexExits(t, 0, "resume", other.name)
	other.awaitPool("sandbox")
}

func TestALaterPolicyInTheWebhookOverridesACompiledOne(t *testing.T) {
	f := compilingMutations(t)
	f.place(inServer, "{uses: nodeSelector, with: {labels: {pool: first, zone: a}}}")
	f.Add(t, harness.Parse(t, `{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: later}, spec: {order: 1,
  match: {namespaceSelector: {matchLabels: {test: %s}}, podSelector: {matchLabels: {meshed: "yes"}}}, steps: [%s, %s]}}`,
		f.name, uncompiledStep, pinStep))
	f.AwaitPolicy(t, "later", v1alpha1.ReasonActive)
	meshed := f.pod("meshed")
	meshed.Labels = map[string]string{"meshed": "yes"}
	want(f, f.admit(meshed).Spec.NodeSelector, map[string]string{"pool": "sandbox", "zone": "a"})
	f.stopNarthex()
	f.awaitPool("first")
	harness.Contains(t, fmt.Sprint(f.Create(t.Context(), meshed)), "failed calling webhook")
}

func TestTheServerRefusesWhatAnotherWebhookUndoes(t *testing.T) {
	f := compilingMutations(t)
	f.place(inServer, pinStep)
	f.addLaterWebhook(registrationv1.IfNeededReinvocationPolicy, func(pod *corev1.Pod) { pod.Spec.NodeSelector["pool"] = "trusted" })
	harness.Contains(t, fmt.Sprint(f.Create(t.Context(), f.pod("later"))),
		`step "nodeSelector": spec.nodeSelector[pool]: is not as the policy sets it`)
}

func TestACompiledStepCoversAContainerThatAWebhookAdds(t *testing.T) {
	f := compilingMutations(t)
	f.place(inServer, "{uses: env, with: {vars: [{name: A, value: b}]}}")
	f.addLaterWebhook(registrationv1.NeverReinvocationPolicy, func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "mesh", Image: "example.com/mesh"})
	})
	want(f, f.admit(f.pod("later")).Spec.Containers[1].Env, []corev1.EnvVar{{Name: "A", Value: "b"}})
}

func TestNoPodSkipsAPolicyThatMovesBetweenWebhookAndServer(t *testing.T) {
	f := compilingMutations(t)
	f.place("no exact form", pinStep, checkStep, uncompiledStep)
	f.awaitPool("sandbox")
	ctx, stop := context.WithCancel(t.Context())
	var senders sync.WaitGroup
	admitted := 0
	senders.Go(func() {
		for ctx.Err() == nil {
			plain := f.pod("plain")
			if f.Create(ctx, plain, client.DryRunAll) == nil {
				admitted++
				if plain.Spec.NodeSelector["pool"] == "" {
					t.Error("a pod was not mutated")
				}
			}
			if f.Create(ctx, f.pod("foreign", foreign), client.DryRunAll) == nil {
				t.Error("a pod was not checked")
			}
		}
	})
	defer senders.Wait()
	defer stop()
	f.place(inServer, pinStep, checkStep)
	f.place(inServer, "{uses: nodeSelector, with: {labels: {pool: other}}}", checkStep)
	f.place("no exact form", pinStep, checkStep, uncompiledStep)
	// The next leader takes over in the middle of a move.
	f.must(f.sync("steps: [" + pinStep + ", " + checkStep + "]"))
	f.stopNarthexFor([]string{"--compile", "--compile-settle=2s"})()
	f.place(inServer, pinStep, checkStep)
	f.stopNarthexFor(nil)()
	harness.Eventually(t, "the webhook to take over", func() error {
		where := meta.FindStatusCondition(f.AwaitPolicy(t, f.name, v1alpha1.ReasonActive).Status.Conditions, v1alpha1.ConditionInServer)
		return harness.Expect(strings.Contains(where.Message, "switched off"), where)
	})
	stop()
	senders.Wait()
	if admitted < 100 {
		t.Errorf("only %d pods were admitted", admitted)
	}
}

func TestAModifiedCompiledPolicyIsRestored(t *testing.T) {
	f := compiling(t)
	f.place(inServer, checkStep)
	policy := &registrationv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: "narthex"}}
	f.must(f.Patch(t.Context(), policy,
		client.RawPatch("application/merge-patch+json", []byte(`{"spec": {"matchConditions": [{"name": "off", "expression": "false"}]}}`))))
	harness.Eventually(t, "the policy to be restored", func() error {
		now := &registrationv1.ValidatingAdmissionPolicy{}
		if err := f.Get(t.Context(), client.ObjectKeyFromObject(policy), now); err != nil {
			return err
		}
		return harness.Expect(now.Spec.MatchConditions == nil, now.Spec)
	})
}

// Narthex accepts the CEL of Kubernetes 1.34. An API server accepts comprehensions with two variables from 1.33.
func TestACheckWithNewerCELThanTheServersRunsInTheWebhook(t *testing.T) {
	f := compiling(t)
	where := "the API server does not accept the compiled policies"
	if harness.AtLeast(cluster, "1.33") {
		where = inServer
	}
	f.place(where, `{uses: require, with: {message: no empty labels, expression: 'object.metadata.?labels.orValue({}).all(k, v, v != "")'}}`)
	pod := f.pod("p")
	pod.Labels = map[string]string{"app": ""}
	harness.Eventually(t, "the check", func() error {
		err := f.Create(t.Context(), pod.DeepCopy(), client.DryRunAll)
		return harness.Expect(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "no empty labels"), err)
	})
	pod.Labels["app"] = "web"
	f.admit(pod)
}

func TestChecksCompileWithoutMutatingPolicies(t *testing.T) {
	programs, err := binaries.Find(t.Context(), t.Output())
	harness.Must(t, err)
	plain, err := lab.Start(t.Context(), lab.Options{Dir: t.TempDir(), Programs: programs, NoMutatingPolicies: true})
	harness.Must(t, err)
	t.Cleanup(plain.Stop)
	harness.Must(t, plain.Install(t.Context()))
	narthex, err := plain.Serve(t.Context())
	harness.Must(t, err)
	var both [2]*fixture
	for i, name := range []string{"mutates", "checks"} {
		both[i] = &fixture{T: t, Client: harness.NewClient(t, plain.Config), name: name}
		both[i].AddNamespace(t, name, map[string]string{"test": name})
	}
	both[0].place("does not serve MutatingAdmissionPolicy", pinStep)
	both[1].place(inServer, checkStep)
	narthex.Kill()
	both[0].awaitError("failed calling webhook")
	both[1].awaitPool("")
	harness.Contains(t, fmt.Sprint(both[1].Create(t.Context(), both[1].pod("p", foreign))), "is not from an allowed source")
}

func TestAuditReadsTheCluster(t *testing.T) {
	f := newFixture(t)
	f.Add(t, harness.Parse(t,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: %s, name: web}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: app, image: example.com/app}]}}}}`, f.name))
	proposal, err := f.policy("steps: [{uses: nodeSelector, with: {labels: {pool: nowhere}}}]").MarshalJSON()
	f.must(err)
	harness.Eventually(t, "the Deployment and its pod", func() error {
		audit := command(t, "audit", "-p", "-")
		audit.Stdin = strings.NewReader(string(proposal))
		outcome := harness.Try(t, audit)
		return harness.Expect(outcome.Status == 1 && strings.Count(outcome.Stdout, "no node fits: 2 lack its labels") == 2 &&
			strings.Contains(outcome.Stdout, "Deployment/web"), outcome)
	})
}
