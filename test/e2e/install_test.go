//go:build e2e && linux

package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

const everything = `apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata: {name: everything}
spec:
  match: {namespaceSelector: {}}
  steps:
  - {uses: nodeSelector, with: {labels: {pool: {fromNamespaceLabel: pool}}}}
  - {uses: sidecar, with: {container: {name: proxy, image: "` + busyboxImage + `"}}}
  - {uses: env, with: {vars: [{name: GREETING, value: from-the-policy}]}}
`

// unexpectedWarning passes over that about agents, which this install does without.
var unexpectedWarning = regexp.MustCompile(`warning +[^ a]`)

const unreachable = "failed calling webhook"

type install struct {
	*harness.Client
	cluster *lab.Cluster
}

// kube-system has no pool label, so this policy would refuse Narthex's own pods.
func TestAnInstallFromStartToEnd(t *testing.T) {
	cluster, c := realCluster(t)
	in := install{Client: c, cluster: cluster}
	for _, stage := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the chart installs", in.install},
		{"Go's memory limit follows the container's", in.checkMemoryLimit},
		{"it checks the cluster for lockouts", in.checkLockouts},
		{"a mutated pod runs", in.runPod},
		{"a Job with a sidecar completes", in.runJob},
		{"a tenant's workloads run", in.hostTenant},
		{"nodeName does not escape the pool", in.tryNodeName},
		{"replacing a replica and the certificate fails no request", in.replaceAndRotate},
		{"killing the other roles fails no request", in.killOtherRoles},
		{"the tenants role runs out of memory and fails no request", in.exhaustTenantsMemory},
		{"a server-side apply changes nothing", in.applyServerSide},
		{"an upgrade fails no request", in.upgrade},
		{"the webhook configurations return", in.restoreConfigurations},
		{"all replicas are lost and return", in.loseEverything},
		{"an upgrade with no replica up needs only repair", in.upgradeWhileDown},
		{"a pool gives a peer pod a slot and a VM", in.runPeerPod},
		{"uninstalling leaves no webhook", in.uninstall},
	} {
		if !t.Run(stage.name, stage.run) {
			return
		}
	}
}

func helm(t testing.TB, verb string, args ...string) {
	t.Helper()
	helmWith(t, harness.Root("deploy", "chart"), verb, args...)
}

func helmWith(t testing.TB, chart, verb string, args ...string) {
	t.Helper()
	harness.Run(t, "helm", append([]string{
		verb,
		"narthex",
		chart,
		"--timeout=3m",
		"--set=certificate.overlap=5s,lockout.interval=5s,env[0].name=AWS_EC2_METADATA_DISABLED",
		"--set-string=env[0].value=true",
	}, args...)...)
}

func (in install) install(t *testing.T) {
	helm(t, "install", "--wait")
	in.enforceEverything(t)
}

func (in install) enforceEverything(t *testing.T) {
	harness.Must(t, in.Patch(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}},
		client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"labels":{"pool":"sandbox"}}}`))))
	harness.Eventually(t, "the policy to be accepted", func() error { return in.Create(t.Context(), harness.Parse(t, everything)) })
	in.AwaitPolicy(t, "everything", v1alpha1.ReasonActive)
	in.awaitHealthy(t)
	harness.Eventually(t, "an event", func() error {
		var events corev1.EventList
		err := in.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": "everything"})
		return errors.Join(err, harness.Expect(len(events.Items) > 0, "none"))
	})
}

// awaitHealthy waits for exactly the chart's pods, unmutated, and a status with no warning.
func (in install) awaitHealthy(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "a healthy install", func() error {
		pods := in.ownPods(t)
		if len(pods) != defaultPods || slices.ContainsFunc(pods, func(p corev1.Pod) bool {
			return p.DeletionTimestamp != nil || len(p.Spec.InitContainers) > 0
		}) {
			return fmt.Errorf("there are %d pods, or one is ending or mutated", len(pods))
		}
		status := harness.Try(t, exec.CommandContext(t.Context(), "narthex", "status"))
		pod := harness.Pod("default", "probe")
		return errors.Join(harness.Expect(status.Status == 0 && !unexpectedWarning.MatchString(status.Stdout), status),
			in.Create(t.Context(), pod, client.DryRunAll), harness.Expect(len(pod.Spec.InitContainers) == 1, pod.Spec))
	})
}

func (in install) ownPods(t *testing.T) []corev1.Pod {
	t.Helper()
	var pods corev1.PodList
	harness.Must(t, in.List(t.Context(), &pods, client.InNamespace("kube-system"),
		client.MatchingLabels{"app.kubernetes.io/name": "narthex"}))
	return pods.Items
}

func (in install) checkMemoryLimit(t *testing.T) {
	pod := in.ownPods(t)[0]
	metrics, err := in.cluster.Client.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, "8080", "metrics", nil).DoRaw(t.Context())
	harness.Must(t, err)
	limit, err := strconv.ParseFloat(regexp.MustCompile(`\ngo_gc_gomemlimit_bytes (\S+)`).FindStringSubmatch(string(metrics))[1], 64)
	harness.Must(t, err)
	if share := limit / pod.Spec.Containers[0].Resources.Limits.Memory().AsApproximateFloat64(); share < 0.8 || share > 0.9 {
		t.Errorf("Go's limit is %.2f of the container's", share)
	}
}

// checkLockouts gives the namespace a LimitRange, which Narthex's seal has to follow.
func (in install) checkLockouts(t *testing.T) {
	harness.Must(t, in.Create(t.Context(), harness.Parse(t, `{apiVersion: v1, kind: LimitRange, metadata: {namespace: kube-system, name: disk},
  spec: {limits: [{type: Container, defaultRequest: {ephemeral-storage: 1Mi}}]}}`)))
	harness.Eventually(t, "the verdict", func() error {
		var metrics []byte
		for _, pod := range in.ownPods(t) {
			own, _ := in.cluster.Client.CoreV1().Pods(pod.Namespace).ProxyGet("http", pod.Name, "8080", "metrics", nil).DoRaw(t.Context())
			metrics = append(metrics, own...)
		}
		check := harness.Try(t, exec.CommandContext(t.Context(), "narthex", "check"))
		return harness.Expect(check.Status == 0 &&
			bytes.Contains(metrics, []byte(`narthex_lockout_verdict{verdict="recovers"} 1`)), check.Stdout)
	})
}

func shellPod(namespace, name, script string) *corev1.Pod {
	pod := harness.Pod(namespace, name)
	pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Args = busyboxImage, []string{"sh", "-c", script}
	pod.Spec.TerminationGracePeriodSeconds, pod.Spec.RestartPolicy = new(int64(1)), corev1.RestartPolicyNever
	return pod
}

func (in install) runPod(t *testing.T) {
	pod := shellPod("default", "greeter", `echo "$GREETING"; sleep inf`)
	in.Add(t, pod)
	harness.Eventually(t, "the pod's output, beside a running sidecar", func() error {
		in.Reload(t, pod)
		pods := in.cluster.Client.CoreV1().Pods(pod.Namespace)
		output, err := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: "app"}).DoRaw(t.Context())
		sidecars := pod.Status.InitContainerStatuses
		return errors.Join(err, harness.Expect(string(output) == "from-the-policy\n" && len(sidecars) == 1 &&
			sidecars[0].State.Running != nil, pod.Status))
	})
}

func (in install) runJob(t *testing.T) {
	pod := shellPod("default", "job", `test "$GREETING" = from-the-policy`)
	job := &batchv1.Job{ObjectMeta: pod.ObjectMeta, Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: pod.Spec}}}
	harness.Must(t, in.Create(t.Context(), job))
	harness.Eventually(t, "the Job", func() error {
		in.Reload(t, job)
		return harness.Expect(job.Status.CompletionTime != nil, job.Status)
	})
}

func (in install) tryNodeName(t *testing.T) {
	in.AddNamespace(t, "elsewhere", map[string]string{"pool": "other"})
	pod := shellPod("elsewhere", "intruder", "true")
	pod.Spec.NodeName = nodeName
	in.Add(t, pod)
	harness.Eventually(t, "the kubelet to reject the pod", func() error {
		in.Reload(t, pod)
		return harness.Expect(pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "NodeAffinity", pod.Status)
	})
}

func (in install) replaceAndRotate(t *testing.T) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: certs.SecretName}}
	in.Reload(t, secret)
	old := certs.FromSecret(secret).Current.Cert
	underLoad(t, in.Client, func() {
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, certs.RotateAnnotation, "now")
		harness.Must(t, in.Update(t.Context(), secret))
		// One of the two is the leader, and is in the middle of the rotation.
		for _, pod := range in.podsOf(t, operator.Admission) {
			harness.Must(t, in.Delete(t.Context(), &pod))
			in.awaitHealthy(t)
		}
		harness.Eventually(t, "the old certificate to be retired", func() error {
			configurations, err := registration.Read(t.Context(), in)
			trusted := configurations.Trusted()
			return errors.Join(err, harness.Expect(trusted != nil && !bytes.Contains(trusted, old), string(trusted)))
		})
	})
}

func (in install) upgrade(t *testing.T) {
	underLoad(t, in.Client, func() {
		helm(t, "upgrade", "--wait", "--set=podAnnotations.example=second")
		harness.Run(t, "helm3", "upgrade", "narthex", harness.Root("deploy", "chart"), "--wait", "--timeout=3m", "--reuse-values",
			"--set=podAnnotations.example=third")
		in.awaitHealthy(t)
	})
	if got := in.ownPods(t)[0].Annotations["example"]; got != "third" {
		t.Errorf("the pods are of the %q release", got)
	}
}

// restoreConfigurations leaves configurations that Narthex has created, for the later upgrades and the uninstall to handle.
func (in install) restoreConfigurations(t *testing.T) {
	helm(t, "upgrade", "--wait", "--set=podAnnotations.example=replaced", "--force-replace", "--server-side=false")
	in.awaitHealthy(t)
	start := time.Now()
	harness.Run(t, "kubectl", "delete", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "narthex", "--wait=false")
	harness.Eventually(t, "the configurations", func() error {
		current, err := registration.Read(t.Context(), in)
		return errors.Join(err, harness.Expect(err == nil && !current.Blank(), "blank ones"))
	})
	t.Logf("they were back %s after kubectl started", time.Since(start).Round(time.Millisecond))
	in.awaitHealthy(t)
}

// whileDown runs during with no replica up, and none being created.
func (in install) whileDown(t *testing.T, during func()) {
	t.Helper()
	// Otherwise the first pod's replacement is admitted by the second pod.
	in.cluster.ControllerManager.Signal(syscall.SIGSTOP)
	defer in.cluster.ControllerManager.Signal(syscall.SIGCONT)
	for _, pod := range in.ownPods(t) {
		harness.Must(t, in.Delete(t.Context(), &pod, client.GracePeriodSeconds(1)))
	}
	harness.Eventually(t, "the pods to go", func() error { return harness.Expect(len(in.ownPods(t)) == 0, "some") })
	during()
}

func (in install) loseEverything(t *testing.T) {
	in.whileDown(t, func() {
		own := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "narthex"}}
		in.Reload(t, own)
		twin := &corev1.Pod{ObjectMeta: own.Spec.Template.ObjectMeta, Spec: own.Spec.Template.Spec}
		twin.Namespace, twin.Name = own.Namespace, "twin"
		harness.Must(t, in.Create(t.Context(), twin.DeepCopy(), client.DryRunAll))
		twin.Spec.HostPID = true
		for _, pod := range []*corev1.Pod{harness.Pod("default", "matching"), twin} {
			if err := in.Create(t.Context(), pod); err == nil || !strings.Contains(err.Error(), unreachable) {
				t.Errorf("pod %s: got %v, want it refused", pod.Name, err)
			}
		}
	})
	in.awaitHealthy(t)
}

func (in install) upgradeWhileDown(t *testing.T) {
	in.whileDown(t, func() {
		helm(t, "upgrade", "--set=podAnnotations.example=fourth", "--set=replicas=0")
		harness.Contains(t, harness.Run(t, "narthex", "repair"), "Updated")
	})
	// Scaling from zero starts no pod of the old template, so only the new seal can help.
	own := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "narthex"}}
	harness.Eventually(t, "the empty rollout", func() error {
		in.Reload(t, own)
		return harness.Expect(own.Status.ObservedGeneration == own.Generation && own.Status.Replicas == 0 &&
			len(in.ownPods(t)) == 0, own.Status)
	})
	helm(t, "upgrade", "--set=podAnnotations.example=fourth")
	in.awaitHealthy(t)
}

func (in install) uninstall(t *testing.T) {
	harness.Run(t, "helm", "uninstall", "narthex", "--wait", "--timeout=3m")
	harness.Eventually(t, "the pods to go", func() error { return harness.Expect(len(in.ownPods(t)) == 0, "some") })
	for _, object := range []client.Object{
		&registrationv1.MutatingWebhookConfiguration{}, &registrationv1.ValidatingWebhookConfiguration{},
	} {
		harness.Eventually(t, fmt.Sprintf("the %T to go", object), func() error {
			err := in.Get(t.Context(), client.ObjectKey{Name: registration.Name}, object)
			return harness.Expect(apierrors.IsNotFound(err), err)
		})
	}
	harness.Eventually(t, "pods to be admitted", func() error { return in.Create(t.Context(), harness.Pod("default", "free"), client.DryRunAll) })
	// The tenants' kubeconfigs have been kept, or this would fail.
	harness.Run(t, "kubectl", "delete", "secrets", "tenant-1", "tenant-2", "-n", "narthex-secrets")
	// The policy has been kept, or this would fail.
	harness.Must(t, in.Delete(t.Context(), &v1alpha1.PodPolicy{ObjectMeta: metav1.ObjectMeta{Name: "everything"}}))
}
