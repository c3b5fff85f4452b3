//go:build e2e && linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

// runPeerPod has Narthex work with the chart's rights. The class's handler is runc,
// so the pod runs on the worker, and the test asks for its VM.
func (in install) runPeerPod(t *testing.T) {
	cloud := &fakeec2.Cloud{}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", nodeAddress+":0")
	harness.Must(t, err)
	defer listener.Close()
	go http.Serve(listener, cloud) //nolint:errcheck // it ends with the listener
	in.Add(t, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: "aws"},
		StringData: map[string]string{"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"},
	})
	pool := harness.Parse(t,
		`{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: default}, spec: {runtimeClassName: peer, handler: runc,
  limits: {total: 1, perNode: 3}, sizing: {instanceTypes: [{name: m6a.large, vcpus: 2, memory: 8Gi}]},
  provider: {aws: {region: test-1, endpoint: "http://%s", image: ami-1, subnetID: s, credentialsSecretRef: {name: aws}}}}}`, listener.Addr())
	in.Add(t, pool)
	in.awaitCapacity(t, "3")
	in.awaitHealthy(t)
	// Only the kubelet puts the node's CPUs back, so after that the rest is its work too.
	harness.Must(t, in.Status().Patch(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}},
		client.RawPatch("application/merge-patch+json",
			[]byte(`{"status":{"capacity":{"cpu":"0","kata.peerpods.io/vm":"0"},"allocatable":null}}`))))
	in.awaitCapacity(t, "3")

	var pods []*corev1.Pod
	for _, name := range []string{"first", "second"} {
		pod := shellPod("default", name, `echo "$MEMORY"; sleep inf`)
		pod.Spec.RuntimeClassName = new("peer")
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("7Gi"),
		}
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{
			Name: "MEMORY", ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.memory"}},
		}}
		in.Add(t, pod)
		pods = append(pods, pod)
	}
	for _, pod := range pods {
		harness.Eventually(t, pod.Name+" to print its limit", func() error {
			pods := in.cluster.Client.CoreV1().Pods(pod.Namespace)
			output, err := pods.GetLogs(pod.Name, &corev1.PodLogOptions{Container: "app"}).DoRaw(t.Context())
			return errors.Join(err, harness.Expect(string(output) == fmt.Sprintln(7<<30), string(output)))
		})
		in.Reload(t, pod)
		record := lab.PodVM(pod)
		harness.Must(t, in.Create(t.Context(), record))
		harness.Eventually(t, "the VM", func() error {
			in.Reload(t, record)
			return harness.Expect(record.Status.Phase == v1alpha1.VMRunning, record.Status)
		})
		refused := harness.Try(t, exec.CommandContext(t.Context(), "helm", "uninstall", "narthex"))
		harness.Contains(t, refused.Stderr, "the VMPool default may still have VMs")
		in.wantConfined(t, pod)
		harness.Must(t, in.Delete(t.Context(), pod))
	}
	harness.Must(t, in.Delete(t.Context(), pool))
	harness.Eventually(t, "the pool to go", func() error {
		return harness.Expect(apierrors.IsNotFound(in.Get(t.Context(), client.ObjectKeyFromObject(pool), pool)), pool.Object["status"])
	})
	in.awaitCapacity(t, "0")
	if made, peak := cloud.Counts(); made != 2 || peak != 1 || len(cloud.Live()) > 0 {
		t.Errorf("%d VMs were made, %d at once, and %d are left", made, peak, len(cloud.Live()))
	}
	harness.Eventually(t, "the API server to see that", func() error {
		return in.Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "narthex-uninstall"},
		}, client.DryRunAll)
	})
}

func (in install) awaitCapacity(t *testing.T, want string) {
	t.Helper()
	harness.Eventually(t, "the capacity "+want, func() error {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}
		in.Reload(t, node)
		has, free := node.Status.Capacity, node.Status.Allocatable
		return harness.Expect(!has.Cpu().IsZero() && has.Name(v1alpha1.VMResource, "").String() == want &&
			free.Name(v1alpha1.VMResource, "").String() == want, node.Status.Allocatable)
	})
}

func (in install) wantConfined(t *testing.T, running *corev1.Pod) {
	t.Helper()
	config, err := in.cluster.ConfigFor(operator.DefaultInstall().User(operator.PeerPods))
	harness.Must(t, err)
	harness.Contains(t, fmt.Sprint(harness.NewClient(t, config).Delete(t.Context(), running, client.DryRunAll)),
		"may only release or delete a peer pod that has no node")
}
