package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

const pinStep = "{uses: nodeSelector, with: {labels: {pool: sandbox}}}"

// fixture is one test's namespace, and the policy of the same name.
type fixture struct {
	*testing.T
	*harness.Client
	name string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, Client: harness.NewClient(t, cluster.Config), name: "t-" + rand.String(8)}
	f.AddNamespace(t, f.name, map[string]string{"test": f.name, "pool": "blue"})
	return f
}

func (f *fixture) must(err error) { f.Helper(); harness.Must(f, err) }

func (f *fixture) policy(spec string) *unstructured.Unstructured {
	f.Helper()
	return harness.Parse(f, "{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: %s}, spec: {match: {namespaceSelector: {matchLabels: {test: %[1]s}}}, %s}}", f.name, spec)
}

// sync applies the policy as a GitOps controller would.
func (f *fixture) sync(spec string) error {
	policy := f.policy(spec)
	f.Cleanup(func() { f.must(client.IgnoreNotFound(f.Delete(context.WithoutCancel(f.Context()), policy))) })
	return f.Apply(f.Context(), client.ApplyConfigurationFromUnstructured(policy), client.FieldOwner("gitops"), client.ForceOwnership)
}

// enforce returns once the API server sends the namespace's pods through these steps.
func (f *fixture) enforce(steps ...string) {
	f.Helper()
	const sentinel = `{uses: require, with: {message: sentinel, expression: 'object.metadata.?name.orValue("") != "sentinel" || !has(object.spec.hostname)'}},
		{uses: patch, with: {expression: 'object.metadata.?name.orValue("") == "sentinel" ? [JSONPatch{op: "add", path: "/spec/hostname", value: "h"}] : []'}}`
	f.must(f.sync("steps: [" + strings.Join(append(steps, strings.ReplaceAll(sentinel, "\t", "")), ", ") + "]"))
	f.AwaitPolicy(f, f.name, v1alpha1.ReasonActive)
	// The sentinel is refused for its own reason only if both webhooks are called.
	harness.Eventually(f, "both webhooks", func() error {
		err := f.Create(f.Context(), f.pod("sentinel"), client.DryRunAll)
		return harness.Expect(err != nil && strings.Contains(err.Error(), ": sentinel"), err)
	})
}

// pod returns a pod with the given members of spec, in YAML.
func (f *fixture) pod(name string, spec ...string) *corev1.Pod {
	f.Helper()
	pod := harness.Pod(f.name, name)
	f.must(yaml.UnmarshalStrict([]byte("{"+strings.Join(spec, ", ")+"}"), &pod.Spec))
	return pod
}

// admit returns pod as the API server would store it.
func (f *fixture) admit(pod *corev1.Pod) *corev1.Pod {
	f.Helper()
	pod = pod.DeepCopy()
	f.must(f.Create(f.Context(), pod, client.DryRunAll))
	return pod
}

// wantRefusal checks that err is Narthex's refusal, with all these parts.
func (f *fixture) wantRefusal(err error, parts ...string) {
	f.Helper()
	if !apierrors.IsForbidden(err) {
		f.Fatalf("got %v, want a refusal", err)
	}
	harness.Contains(f, err.Error(), append(parts, "narthex.dev")...)
}

func (f *fixture) refuse(pod *corev1.Pod, parts ...string) {
	f.Helper()
	f.wantRefusal(f.Create(f.Context(), pod, client.DryRunAll), parts...)
}

// awaitPool waits until a plain pod is admitted with this pool, or with none.
func (f *fixture) awaitPool(want string) {
	f.Helper()
	harness.Eventually(f, fmt.Sprintf("pods to get the pool %q", want), func() error {
		pod := f.pod("probe")
		err := f.Create(f.Context(), pod, client.DryRunAll)
		return errors.Join(err, harness.Expect(pod.Spec.NodeSelector["pool"] == want, pod.Spec.NodeSelector))
	})
}

func (f *fixture) awaitError(part string) {
	f.Helper()
	harness.Eventually(f, "pods to fail with "+part, func() error {
		err := f.Create(f.Context(), f.pod("probe"), client.DryRunAll)
		return harness.Expect(err != nil && strings.Contains(err.Error(), part), err)
	})
}

func (f *fixture) patch(pod *corev1.Pod, subresource, patch string) error {
	f.Helper()
	data, err := yaml.YAMLToJSON([]byte(patch))
	f.must(err)
	body := client.RawPatch("application/strategic-merge-patch+json", data)
	if subresource == "" {
		return f.Patch(f.Context(), pod, body)
	}
	return f.SubResource(subresource).Patch(f.Context(), pod, body)
}

// addLaterWebhook registers a mutating webhook that runs after Narthex's, on pods named "later".
func (f *fixture) addLaterWebhook(reinvoke registrationv1.ReinvocationPolicyType, edit func(*corev1.Pod)) {
	f.Helper()
	server := httptest.NewTLSServer(harness.PodWebhook(func(pod *corev1.Pod) error {
		if pod.Name == "later" {
			edit(pod)
		}
		return nil
	}, "later"))
	f.Cleanup(server.Close)
	bundle, err := certutil.EncodeCertificates(server.Certificate())
	f.must(err)
	webhook := harness.OnNewPods(f.name, registrationv1.WebhookClientConfig{URL: &server.URL, CABundle: bundle})
	webhook.ReinvocationPolicy = &reinvoke
	f.Add(f, &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: f.name}, Webhooks: []registrationv1.MutatingWebhook{webhook},
	})
	harness.Eventually(f, "the later webhook", func() error {
		f.admit(f.pod("probe"))
		warnings := f.Warnings()
		return harness.Expect(slices.Contains(warnings, "later"), warnings)
	})
}

// stopNarthex takes Narthex down until start is called or the test ends.
func (f *fixture) stopNarthex() (start func()) { return f.stopNarthexFor(nil) }

// restartNarthex runs Narthex with more flags until the test ends.
func (f *fixture) restartNarthex(flags ...string) {
	f.Helper()
	f.Cleanup(func() { f.stopNarthexFor(nil)() })
	f.stopNarthexFor(flags)()
}

func (f *fixture) stopNarthexFor(flags []string) (start func()) {
	f.Helper()
	ctx := context.WithoutCancel(f.Context())
	f.must(replica.Terminate(ctx))
	address := replica.WebhookAddress
	start = sync.OnceFunc(func() {
		var err error
		replica, err = cluster.Serve(ctx,
			slices.Concat(serveFlags, flags, []string{"--webhook-address=" + address, "--webhook-url=https://" + address})...)
		f.must(err)
		replica.WebhookAddress = address
	})
	f.Cleanup(start)
	return start
}

// command returns this binary as the narthex command, pointed at the cluster.
func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	harness.Must(t, err)
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), self, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+cluster.Kubeconfig)
	return cmd
}

func narthexExits(t *testing.T, status int, args ...string) string {
	t.Helper()
	outcome := harness.Try(t, command(t, args...))
	if outcome.Status != status {
		t.Fatalf("narthex %v: got %+v, want the status %d", args, outcome, status)
	}
	return outcome.Stdout + outcome.Stderr
}

func fetch(t *testing.T, httpClient *http.Client, method, url, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	harness.Must(t, err)
	response, err := httpClient.Do(request)
	harness.Must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	harness.Must(t, err)
	return string(data)
}
