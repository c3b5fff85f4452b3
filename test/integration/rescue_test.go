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
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/test/harness"
)

// guardedCluster is a separate cluster with one webhook, which matches its own pods and all workloads.
// The webhook answers at its Service's address, and only while it has a ready pod.
type guardedCluster struct {
	*harness.Client
	cluster *lab.Cluster
	dir     string
	admit   atomic.Pointer[func(*corev1.Pod) error]
}

var guard = metav1.ObjectMeta{Namespace: "guard", Name: "guard"}

const guardDeployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: guard, name: guard}, spec: {selector: {matchLabels: {app: guard}},
  template: {metadata: {labels: {app: guard}}, spec: {containers: [{name: app, image: "guard:%d"}]}}}}`

func harden(pod *corev1.Pod) error {
	metav1.SetMetaDataLabel(&pod.ObjectMeta, "hardened", "true")
	// Always appending makes a second pass change the pod again.
	pod.Spec.Containers[0].Args = append(pod.Spec.Containers[0].Args, "--hardened")
	return nil
}

func newGuardedCluster(t *testing.T) *guardedCluster {
	programs, err := binaries.Find(t.Context(), os.Stderr)
	harness.Must(t, err)
	g := &guardedCluster{dir: t.TempDir()}
	g.cluster, err = lab.Start(t.Context(), lab.Options{Dir: g.dir, Programs: programs, Nodes: 1, DialServices: true})
	harness.Must(t, err)
	t.Cleanup(g.cluster.Stop)
	g.Client = harness.NewClient(t, g.cluster.Config)
	g.admit.Store(new(harden))
	g.AddNamespace(t, "guard", nil)
	harness.Must(t, g.Create(t.Context(), harness.Parse(t, guardDeployment, 1)))
	g.awaitPod(t, func(*corev1.Pod) bool { return true })

	service := &corev1.Service{
		ObjectMeta: guard, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "guard"}, Ports: []corev1.ServicePort{{Port: 1}}},
	}
	harness.Must(t, g.Create(t.Context(), service))
	bundle, key, err := certutil.GenerateSelfSignedCertKey("guard.guard.svc", nil, nil)
	harness.Must(t, err)
	certificate, err := tls.X509KeyPair(bundle, key)
	harness.Must(t, err)
	answer := harness.PodWebhook(func(pod *corev1.Pod) error { return (*g.admit.Load())(pod) })
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		var pods corev1.PodList
		if g.List(r.Context(), &pods, client.InNamespace("guard")) != nil || !slices.ContainsFunc(pods.Items, isReady) {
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
	harness.Must(t, g.Update(t.Context(), service))

	harness.Must(t, g.Create(t.Context(), &registrationv1.MutatingWebhookConfiguration{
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
	g.awaitWebhook(t)
	return g
}

func isReady(pod corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func (g *guardedCluster) awaitWebhook(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "the webhook to answer", func() error {
		pod := harness.Pod("guard", "probe")
		return errors.Join(g.Create(t.Context(), pod, client.DryRunAll), harness.Expect(pod.Labels["hardened"] != "", pod.Labels))
	})
}

// awaitPod waits until the guard has one pod, which is ready and as wanted, and the rollout has ended.
func (g *guardedCluster) awaitPod(t *testing.T, wanted func(*corev1.Pod) bool) *corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	harness.Eventually(t, "the guard's pod", func() error {
		pods = corev1.PodList{}
		err, d := g.List(t.Context(), &pods, client.InNamespace("guard")), g.deployment(t)
		settled := d.Status.ObservedGeneration == d.Generation && d.Status.Replicas == 1 && d.Status.UpdatedReplicas == 1
		return errors.Join(err, harness.Expect(settled && len(pods.Items) == 1 && isReady(pods.Items[0]) &&
			wanted(&pods.Items[0]), d.Status))
	})
	return &pods.Items[0]
}

func (g *guardedCluster) deployment(t *testing.T) *appsv1.Deployment {
	t.Helper()
	deployment := &appsv1.Deployment{ObjectMeta: guard}
	g.Reload(t, deployment)
	return deployment
}

func (g *guardedCluster) configuration(t *testing.T) *registrationv1.MutatingWebhookConfiguration {
	t.Helper()
	configuration := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "guard"}}
	g.Reload(t, configuration)
	return configuration
}

func (g *guardedCluster) wantSeals(t *testing.T, want int) {
	t.Helper()
	if got := len(g.configuration(t).Webhooks[0].MatchConditions); got != want {
		t.Fatalf("got %d conditions, want %d", got, want)
	}
}

func (g *guardedCluster) narthex(t *testing.T, status int, stdin string, args ...string) string {
	t.Helper()
	cmd := command(t, append(args, "--kubeconfig="+g.cluster.Kubeconfig)...)
	cmd.Stdin, cmd.Dir = strings.NewReader(stdin), g.dir
	outcome := harness.Try(t, cmd)
	if outcome.Status != status {
		t.Fatalf("narthex %v: got the status %d, want %d:\n%s", args, outcome.Status, status, outcome.Stderr)
	}
	return outcome.Stdout + outcome.Stderr
}

func (g *guardedCluster) losePods(t *testing.T) {
	t.Helper()
	g.cluster.ControllerManager.Signal(syscall.SIGSTOP)
	defer g.cluster.ControllerManager.Signal(syscall.SIGCONT)
	harness.Must(t, g.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace("guard"), client.GracePeriodSeconds(0)))
}

func isHardenedOnce(pod *corev1.Pod) bool {
	return pod.Labels["hardened"] == "true" && len(pod.Spec.Containers[0].Args) == 1
}

func TestSealingAHealthyCluster(t *testing.T) {
	g := newGuardedCluster(t)
	for message, admit := range map[string]func(*corev1.Pod) error{
		"denied the request: not this one": func(*corev1.Pod) error { return errors.New("not this one") },
		"gives each pod its own spec.hostname": func(pod *corev1.Pod) error {
			pod.Spec.Hostname = rand.String(10)
			return nil
		},
	} {
		g.admit.Store(&admit)
		harness.Contains(t, g.narthex(t, 1, "", "seal", "--apply", "--yes", "--unverified"), "no safe cure", message)
	}
	g.admit.Store(new(harden))
	harness.Contains(t, g.narthex(t, 0, "", "seal"), "kind: Deployment", "- --hardened", `rewritten by the field manager "an-operator"`)
	harness.Contains(t, g.narthex(t, 1, "n\n", "seal", "--apply"), "+  matchConditions:", "nothing was changed")
	g.wantSeals(t, 0)

	// This user may not get the kube-system namespace, whose UID goes into the record.
	g.Add(t, harness.Parse(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}, rules: [
  {apiGroups: ["*"], resources: ["*"], verbs: [list]}, {apiGroups: [apps, admissionregistration.k8s.io], resources: ["*"], verbs: [get]}]}`))
	g.Add(t, harness.Parse(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: reader},
  roleRef: {kind: ClusterRole, name: reader}, subjects: [{kind: User, name: reader}]}`))
	harness.Eventually(t, "the reader's rights", func() error {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: "reader", ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Resource: "pods"},
		}}
		if err := g.Create(t.Context(), review); err != nil {
			return err
		}
		return harness.Expect(review.Status.Allowed, review.Status)
	})
	if out := g.narthex(t, 1, "y\n", "seal", "--apply", "--as=reader"); !strings.Contains(out, "identifying the cluster") || strings.Contains(out, "[y/N]") {
		t.Errorf("want an error and no question:\n%s", out)
	}

	before := g.deployment(t).Spec.Template.String()
	g.narthex(t, 0, "y\n", "seal", "--apply", "--record=undo.yaml")
	g.awaitPod(t, func(pod *corev1.Pod) bool { return pod.Labels["hardened"] != "" })
	g.losePods(t)
	g.awaitPod(t, isHardenedOnce)
	harness.Contains(t, g.narthex(t, 0, "", "seal", "--apply", "--prune"), "Nothing to change")
	harness.Contains(t, narthexExits(t, 2, "seal", "--undo", filepath.Join(g.dir, "undo.yaml"), "--yes"), "another cluster")
	g.narthex(t, 0, "", "seal", "--undo=undo.yaml", "--yes")
	g.wantSeals(t, 0)
	if g.deployment(t).Spec.Template.String() != before {
		t.Fatalf("the template was not restored: %s", g.deployment(t).Spec.Template.String())
	}
	g.awaitPod(t, func(*corev1.Pod) bool { return true })
	g.narthex(t, 0, "", "seal", "--apply", "--yes")
	g.awaitPod(t, isHardenedOnce)

	// An upgrade: the new seal goes in beside the old, and the baked template comes out.
	upgrade := command(t, "seal", "--live", "-f", "-", "--apply", "--yes", "--prune", "--kubeconfig="+g.cluster.Kubeconfig)
	upgrade.Stdin, upgrade.Dir = strings.NewReader(fmt.Sprintf(guardDeployment, 2)), g.dir
	baked := harness.Try(t, upgrade)
	g.wantSeals(t, 2)
	harness.Must(t, g.Update(t.Context(), harness.Parse(t, "%s", baked.Stdout)))
	g.losePods(t)
	g.awaitPod(t, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image == "guard:2" })
	harness.Contains(t, g.narthex(t, 0, "", "seal", "--prune", "--apply", "--yes"), "which no recovery needs")
	g.wantSeals(t, 1)

	g.admit.Store(new(func(*corev1.Pod) error { return errors.New("no longer") }))
	harness.Contains(t, g.narthex(t, 1, "", "seal", "--prune", "--apply", "--yes"), "whose pod is now refused", "no longer")
	g.wantSeals(t, 0)
}

func TestRescuingALockedCluster(t *testing.T) {
	g := newGuardedCluster(t)
	crash := func(pod *corev1.Pod) {
		broken := pod.DeepCopy()
		broken.Status.Conditions = nil
		broken.Annotations = map[string]string{"example.com/address": "set by a network plugin"}
		harness.Must(t, g.Status().Patch(t.Context(), broken, client.MergeFrom(pod), client.FieldOwner("network")))
	}
	// The first pod is older than the webhook, which never saw it.
	first := g.awaitPod(t, func(*corev1.Pod) bool { return true })
	crash(first)
	harness.Contains(t, g.narthex(t, 1, "", "seal", "--apply", "--yes"), "pass --unverified")
	harness.Contains(t, g.narthex(t, 0, "", "seal", "--unverified"), "Not baked", "Not verified")
	first.ResourceVersion, first.ManagedFields = "", nil
	harness.Must(t, g.Status().Patch(t.Context(), first, client.Merge))

	// Timestamps have whole seconds, so it may take a few restarts to get a pod that is surely newer.
	var admitted *corev1.Pod
	for admitted == nil || !admitted.CreationTimestamp.After(g.configuration(t).CreationTimestamp.Time) {
		restart := fmt.Appendf(nil, `{"spec":{"template":{"metadata":{"labels":{"restart":%q}}}}}`, rand.String(5))
		harness.Must(t, g.Patch(t.Context(), g.deployment(t), client.RawPatch("application/merge-patch+json", restart)))
		admitted = g.awaitPod(t, isHardenedOnce)
	}
	crash(admitted)
	if err := g.Update(t.Context(), g.deployment(t), client.DryRunAll); err == nil {
		t.Fatal("the Deployment can still be updated")
	}
	harness.Contains(t, g.narthex(t, 0, "", "seal", "--apply", "--yes"), "taken from its pod "+admitted.Name)
	g.wantSeals(t, 1)
	g.awaitPod(t, func(pod *corev1.Pod) bool {
		return pod.Name != admitted.Name && isHardenedOnce(pod) && len(pod.Annotations) == 0
	})
	g.awaitWebhook(t)
}
