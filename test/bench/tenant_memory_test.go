package bench

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

// eventually is harness.Eventually for work of a replica's that takes minutes. It fails if the replica ends.
func eventually(b *testing.B, replica *lab.Replica, condition func() bool) {
	b.Helper()
	harness.Must(b, wait.PollUntilContextTimeout(b.Context(), 3*time.Second, 15*time.Minute, true,
		func(ctx context.Context) (bool, error) { return condition(), replica.Ready(ctx) }))
}

// restartPeak kills a replica, and returns the next one's peak once it has been through the tenant's objects.
func restartPeak(b *testing.B, host *lab.Cluster, old *lab.Replica, tenant *lab.Tenant) float64 {
	b.Helper()
	old.Kill()
	replica := launchRole(b, host, operator.Tenants)
	stop := samplePrivatePeak(replica.PID())
	harness.Must(b, replica.Await(b.Context(), replica.Ready))
	eventually(b, replica, func() bool {
		return strings.Contains(harness.Metrics(b, replica), fmt.Sprintf("narthex_tenant_ready{tenant=%q} 1", tenant.Object.Name))
	})
	// The queue is first in, first out, so all that the new replica found comes before this.
	c := harness.NewClient(b, tenant.Config)
	harness.Must(b, c.Create(b.Context(), harness.Parse(b,
		`{apiVersion: v1, kind: Service, metadata: {namespace: default, name: last}, spec: {ports: [{port: 80}]}}`)))
	eventually(b, replica, func() bool {
		services, err := host.Client.CoreV1().Services("").List(b.Context(), metav1.ListOptions{FieldSelector: "metadata.name=last"})
		return err == nil && len(services.Items) == 1
	})
	return stop()
}

func countPods(b *testing.B, cluster *lab.Cluster, counts func(*corev1.Pod) bool) (count int) {
	b.Helper()
	pods, err := cluster.Client.CoreV1().Pods("").List(b.Context(), metav1.ListOptions{})
	harness.Must(b, err)
	for i := range pods.Items {
		if counts(&pods.Items[i]) {
			count++
		}
	}
	return count
}

// BenchmarkTenantMemory runs 1,000 pods of four containers beside 95 Services, each of which selects a tenth of them.
func BenchmarkTenantMemory(b *testing.B) {
	const services, pods = 95, 1000
	log.SetLogger(logr.Discard())
	host, narthex := startBesideAdmission(b, 10, operator.Tenants)
	stop := samplePrivatePeak(narthex.PID())
	tenant := startTenants(b, host, 1)[0]
	harness.Must(b, host.Register(b.Context(), tenant))
	c := harness.NewClient(b, tenant.Config)
	for i := range services {
		harness.Must(b, c.Create(b.Context(), harness.Parse(b, `{apiVersion: v1, kind: Service, metadata: {namespace: default, name: service-%d},
  spec: {selector: {group: g%d}, ports: [{name: http, port: 80}, {name: metrics, port: 9090}]}}`, i, i%10)))
	}
	var env []corev1.EnvVar
	for i := range 25 {
		env = append(env, corev1.EnvVar{Name: fmt.Sprint("APPLICATION_SETTING_", i), Value: "a value of an ordinary length"})
	}
	for i := range pods {
		pod := harness.Pod("default", fmt.Sprint("pod-", i))
		pod.Labels, pod.Spec.Containers = map[string]string{"group": fmt.Sprint("g", i%10)}, nil
		for n := range 4 {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", n), Image: "example.com/a:1", Env: env})
		}
		harness.Must(b, c.Create(b.Context(), pod))
	}
	eventually(b, narthex, func() bool {
		return countPods(b, tenant.Cluster, func(p *corev1.Pod) bool { return p.Status.Phase == corev1.PodRunning }) == pods
	})
	for side, cluster := range map[string]*lab.Cluster{"in the tenant": tenant.Cluster, "on the host": host} {
		first, err := cluster.Client.CoreV1().Pods("").List(b.Context(), metav1.ListOptions{Limit: 1})
		harness.Must(b, err)
		fmt.Printf("A pod's spec %s: %d bytes\n", side, first.Items[0].Spec.Size())
	}
	harness.Target(b, "peak private MiB while the pods start", stop(), 150)
	harness.Target(b, "peak private MiB through a restart", restartPeak(b, host, narthex, tenant), 150)
}

// BenchmarkTenantOverQuota sends 100 MB of pods that the quota refuses, as few large ones and as many small ones.
func BenchmarkTenantOverQuota(b *testing.B) {
	for _, pods := range []int{500, 10_000} {
		b.Run(fmt.Sprint(pods), func(b *testing.B) {
			log.SetLogger(logr.Discard())
			host, narthex := startBesideAdmission(b, 0, operator.Tenants)
			tenant := startTenants(b, host, 1)[0]
			tenant.Object.Spec.Quota[corev1.ResourcePods] = resource.MustParse("0")
			harness.Must(b, host.Register(b.Context(), tenant))
			idle, stop := harness.UsageOf(b, narthex.PID()).Private/(1<<20), samplePrivatePeak(narthex.PID())
			c := harness.NewClient(b, tenant.Config)
			for i := range pods {
				pod := harness.Pod("default", fmt.Sprint("pod-", i))
				pod.Spec.Containers[0].Args = []string{strings.Repeat("x", 100e6/pods)}
				harness.Must(b, c.Create(b.Context(), pod))
			}
			eventually(b, narthex, func() bool {
				return countPods(b, tenant.Cluster, func(p *corev1.Pod) bool { return len(p.Status.Conditions) > 0 }) == pods
			})
			harness.Target(b, "peak private MiB over idle, while they are refused", stop()-idle, 64)
			harness.Target(b, "peak private MiB over idle, through a restart", restartPeak(b, host, narthex, tenant)-idle, 64)
		})
	}
}
