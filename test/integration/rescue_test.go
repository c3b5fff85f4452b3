package integration

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/test/harness"
)

// ward is a cluster of its own, with one webhook that matches its own pods and all
// workloads. It answers at its Service's address, and only while it has a ready pod.
type ward struct {
	*harness.Client
	cluster *lab.Cluster
	dir     string
	judge   atomic.Pointer[func(*corev1.Pod) error]
}

var guard = metav1.ObjectMeta{Namespace: "guard", Name: "guard"}

const guardDeployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: guard, name: guard}, spec: {selector: {matchLabels: {app: guard}},
  template: {metadata: {labels: {app: guard}}, spec: {containers: [{name: app, image: "guard:%d"}]}}}}`

func harden(pod *corev1.Pod) error {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, "hardened", "true")
	// Appending blindly makes a second pass change the pod again.
	pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "--hardened")
	return nil
}

func newWard(t *testing.T) *ward {
	programs, err := binaries.Find(t.Context(), os.Stderr)
	harness.Must(t, err)
	w := &ward{dir: t.TempDir()}
	w.cluster, err = lab.Start(t.Context(), lab.Options{Dir: w.dir, Programs: programs, Nodes: 1, DialServices: true})
	harness.Must(t, err)
	t.Cleanup(w.cluster.Stop)
	w.Client = harness.NewClient(t, w.cluster.Config)
	w.judge.Store(new(harden))
	w.AddNamespace(t, "guard", nil)
	harness.Must(t, w.Create(t.Context(), harness.Parse(t, guardDeployment, 1)))
	w.awaitPod(t, func(*corev1.Pod) bool { return true })

	service := &corev1.Service{
		ObjectMeta: guard, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "guard"}, Ports: []corev1.ServicePort{{Port: 1}}},
	}
	harness.Must(t, w.Create(t.Context(), service))
	bundle, key, err := certutil.GenerateSelfSignedCertKey("guard.guard.svc", nil, nil)
	harness.Must(t, err)
	certificate, err := tls.X509KeyPair(bundle, key)
	harness.Must(t, err)
	answer := harness.PodWebhook(func(pod *corev1.Pod) error { return (*w.judge.Load())(pod) })
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		var pods corev1.PodList
		if w.List(r.Context(), &pods, client.InNamespace("guard")) != nil || !slices.ContainsFunc(pods.Items, isReady) {
			http.Error(out, "no ready pod", http.StatusServiceUnavailable)
			return
		}
		answer(out, r)
	}))
	harness.Must(t, server.Listener.Close())
	server.Listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", service.Spec.ClusterIP+":0")
	harness.Must(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	t.Cleanup(server.Close)
	port := int32(server.Listener.Addr().(*net.TCPAddr).Port)
	service.Spec.Ports[0].Port = port
	harness.Must(t, w.Update(t.Context(), service))

	harness.Must(t, w.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "guard"}, Webhooks: []registrationv1.MutatingWebhook{{
			Name: "guard.example.com", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				CABundle: bundle, Service: &registrationv1.ServiceReference{Namespace: "guard", Name: "guard", Port: &port},
			},
			Rules: []registrationv1.RuleWithOperations{
				{
					Operations: []registrationv1.OperationType{"CREATE"},
					Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
				},
				{
					Operations: []registrationv1.OperationType{"CREATE", "UPDATE"},
					Rule:       registrationv1.Rule{APIGroups: []string{"apps"}, APIVersions: []string{"v1"}, Resources: []string{"*"}},
				},
			},
		}},
	}, client.FieldOwner("an-operator")))
	w.awaitWebhook(t)
	return w
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (w *ward) awaitWebhook(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "the webhook to answer", func() error {
		pod := harness.Pod("guard", "probe")
		return errors.Join(w.Create(t.Context(), pod, client.DryRunAll), harness.Expect(pod.Labels["hardened"] != "", pod.Labels))
	})
}

// awaitPod waits until the guard has one pod, which is ready and as wanted, and the rollout has ended.
func (w *ward) awaitPod(t *testing.T, wanted func(*corev1.Pod) bool) *corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	harness.Eventually(t, "the guard's pod", func() error {
		pods = corev1.PodList{}
		err, d := w.List(t.Context(), &pods, client.InNamespace("guard")), w.deployment(t)
		settled := d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == 1 && d.Status.UpdatedReplicas == 1
		return errors.Join(err, harness.Expect(settled && len(pods.Items) == 1 && isReady(pods.Items[0]) &&
			wanted(&pods.Items[0]), d.Status))
	})
	return &pods.Items[0]
}

func (w *ward) deployment(t *testing.T) *appsv1.Deployment {
	t.Helper()
	deployment := &appsv1.Deployment{ObjectMeta: guard}
	w.Reload(t, deployment)
	return deployment
}

func (w *ward) configuration(t *testing.T) *registrationv1.MutatingWebhookConfiguration {
	t.Helper()
	configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "guard"}}
	w.Reload(t, configuration)
	return configuration
}

func (w *ward) wantSeals(t *testing.T, want int) {
	t.Helper()
	if got := len(w.configuration(t).Webhooks[0].MatchConditions); got != want {
		t.Fatalf("got %d conditions, want %d", got, want)
	}
}

func (w *ward) narthex(t *testing.T, status int, stdin string, args ...string) string {
	t.Helper()
	cmd := command(t, append(args, "--kubeconfig="+w.cluster.Kubeconfig)...)
	cmd.Stdin, cmd.Dir = strings.NewReader(stdin), w.dir
	outcome := harness.Try(t, cmd)
	if outcome.Status != status {
		t.Fatalf("narthex %v: got the status %d, want %d:\n%s", args, outcome.Status, status, outcome.Stderr)
	}
	return outcome.Stdout + outcome.Stderr
}

func (w *ward) losePods(t *testing.T) {
	t.Helper()
	w.cluster.ControllerManager.Signal(syscall.SIGSTOP)
	defer w.cluster.ControllerManager.Signal(syscall.SIGCONT)
	harness.Must(t, w.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace("guard"), client.GracePeriodSeconds(0)))
}

func isHardenedOnce(pod *corev1.Pod) bool {
	return pod.Labels["hardened"] == "true" && len(pod.Spec.Containers[0].Args) == 1
}

func TestSealingAHealthyCluster(t *testing.T) {
	w := newWard(t)
	for says, judge := range map[string]func(*corev1.Pod) error{
		"denied the request: not this one": func(*corev1.Pod) error { return errors.New("not this one") },
		"gives each pod its own spec.hostname": func(pod *corev1.Pod) error {
			pod.Spec.Hostname = rand.String(10)
			return nil
		},
	} {
		w.judge.Store(&judge)
		harness.Contains(t, w.narthex(t, 1, "", "seal", "--apply", "--yes", "--unverified"), "no safe cure", says)
	}
	w.judge.Store(new(harden))
	harness.Contains(t, w.narthex(t, 0, "", "seal"), "kind: Deployment", "- --hardened", `rewritten by the field manager "an-operator"`)
	harness.Contains(t, w.narthex(t, 1, "n\n", "seal", "--apply"), "+  matchConditions:", "nothing was changed")
	w.wantSeals(t, 0)

	before := w.deployment(t).Spec.Template.String()
	w.narthex(t, 0, "y\n", "seal", "--apply", "--record=undo.yaml")
	w.awaitPod(t, func(pod *corev1.Pod) bool { return pod.Labels["hardened"] != "" })
	w.losePods(t)
	w.awaitPod(t, isHardenedOnce)
	harness.Contains(t, w.narthex(t, 0, "", "seal", "--apply", "--prune"), "Nothing to change")
	harness.Contains(t, narthexExits(t, 2, "seal", "--undo", filepath.Join(w.dir, "undo.yaml"), "--yes"), "another cluster")
	w.narthex(t, 0, "", "seal", "--undo=undo.yaml", "--yes")
	w.wantSeals(t, 0)
	if w.deployment(t).Spec.Template.String() != before {
		t.Fatalf("the template was not restored: %s", w.deployment(t).Spec.Template.String())
	}
	w.awaitPod(t, func(*corev1.Pod) bool { return true })
	w.narthex(t, 0, "", "seal", "--apply", "--yes")
	w.awaitPod(t, isHardenedOnce)

	// An upgrade: the new seal goes in beside the old, and the baked template comes out.
	upgrade := command(t, "seal", "--live", "-f", "-", "--apply", "--yes", "--prune", "--kubeconfig="+w.cluster.Kubeconfig)
	upgrade.Stdin, upgrade.Dir = strings.NewReader(fmt.Sprintf(guardDeployment, 2)), w.dir
	baked := harness.Try(t, upgrade)
	w.wantSeals(t, 2)
	harness.Must(t, w.Update(t.Context(), harness.Parse(t, "%s", baked.Stdout)))
	w.losePods(t)
	w.awaitPod(t, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "guard:2" })
	harness.Contains(t, w.narthex(t, 0, "", "seal", "--prune", "--apply", "--yes"), "which no recovery needs")
	w.wantSeals(t, 1)

	w.judge.Store(new(func(*corev1.Pod) error { return errors.New("no longer") }))
	harness.Contains(t, w.narthex(t, 1, "", "seal", "--prune", "--apply", "--yes"), "whose pod is now refused", "no longer")
	w.wantSeals(t, 0)
}

func TestRescuingALockedCluster(t *testing.T) {
	w := newWard(t)
	crash := func(pod *corev1.Pod) {
		broken := pod.DeepCopy()
		broken.Status.Conditions = nil
		broken.Annotations = map[string]string{"example.com/address": "set by a network plugin"}
		harness.Must(t, w.Status().Patch(t.Context(), broken, client.MergeFrom(pod), client.FieldOwner("network")))
	}
	// The first pod is older than the webhook, which never saw it.
	first := w.awaitPod(t, func(*corev1.Pod) bool { return true })
	crash(first)
	harness.Contains(t, w.narthex(t, 1, "", "seal", "--apply", "--yes"), "pass --unverified")
	harness.Contains(t, w.narthex(t, 0, "", "seal", "--unverified"), "Not baked", "Not verified")
	first.ResourceVersion, first.ManagedFields = "", nil
	harness.Must(t, w.Status().Patch(t.Context(), first, client.Merge))

	// Timestamps have whole seconds, so it may take a few restarts to get a pod that is surely newer.
	var admitted *corev1.Pod
	for admitted == nil || !admitted.CreationTimestamp.After(w.configuration(t).CreationTimestamp.Time) {
		restart := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"labels":{"restart":%q}}}}}`, rand.String(5))
		harness.Must(t, w.Patch(t.Context(), w.deployment(t), client.RawPatch("application/merge-patch+json", restart)))
		admitted = w.awaitPod(t, isHardenedOnce)
	}
	crash(admitted)
	if err := w.Update(t.Context(), w.deployment(t), client.DryRunAll); err == nil {
		t.Fatal("the Deployment can still be updated")
	}
	harness.Contains(t, w.narthex(t, 0, "", "seal", "--apply", "--yes"), "taken from its pod "+admitted.Name)
	w.wantSeals(t, 1)
	w.awaitPod(t, func(pod *corev1.Pod) bool {
		return pod.Name != admitted.Name && isHardenedOnce(pod) && len(pod.Annotations) == 0
	})
	w.awaitWebhook(t)
}
