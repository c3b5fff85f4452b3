package bench

import (
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

const (
	queueNamespaces = 50
	releaseRounds   = 300
)

type queueBench struct {
	*testing.B
	*harness.Client
	cluster *lab.Cluster
	created int
	holder  *corev1.Pod
}

// BenchmarkRelease frees a pool's one slot again and again. The pods name a scheduler
// that does not exist, so that nothing else works while a release is timed.
func BenchmarkRelease(b *testing.B) {
	cluster, narthex := startBesideAdmission(b, 0, operator.PeerPods)
	q := &queueBench{B: b, Client: harness.NewClient(b, cluster.Config), cluster: cluster}
	for i := range queueNamespaces {
		q.AddNamespace(b, fmt.Sprint("team-", i), nil)
	}
	harness.Must(b, q.Create(b.Context(), harness.Parse(b, `{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: bench},
  spec: {runtimeClassName: peer, limits: {total: 1}, schedulingDeadlineSeconds: 3600, provider: {external: {}}}}`)))
	harness.Eventually(b, "the pool", func() error {
		pod := q.next()
		return errors.Join(q.Create(b.Context(), pod, client.DryRunAll), harness.Expect(len(pod.Spec.SchedulingGates) == 1, "no gate"))
	})
	q.created, q.holder = 0, q.next()
	harness.Must(b, q.Create(b.Context(), q.holder))

	stop := samplePrivatePeak(narthex.PID())
	q.measure(50) // to warm up
	short, long := q.measure(50), q.measure(5000)
	fmt.Printf("Peak private memory with 5,000 waiting: %.1f MiB\n", stop())
	harness.Target(b, "Time to release the next pod / one pod update, with 5,000 waiting", long, 6)
	harness.Target(b, "That ratio with 5,000 waiting / with 50", long/short, 1.2)
}

func (q *queueBench) next() *corev1.Pod {
	q.created++
	pod := harness.Pod(fmt.Sprint("team-", q.created%queueNamespaces), fmt.Sprint("p", q.created))
	pod.Spec.RuntimeClassName, pod.Spec.SchedulerName = new("peer"), "none"
	return pod
}

// fill returns once so many pods wait, and each has had its event.
func (q *queueBench) fill(waiting int) {
	count := func(kind string, options ...client.ListOption) int {
		list := &metav1.PartialObjectMetadataList{}
		list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind + "List"))
		harness.Must(q, q.List(q.Context(), list, append(options, client.Limit(1))...))
		if list.RemainingItemCount == nil {
			return len(list.Items)
		}
		return 1 + int(*list.RemainingItemCount)
	}
	missing, told := waiting+1-count("Pod"), count("Event")
	for range missing {
		harness.Must(q, q.Create(q.Context(), q.next()))
	}
	harness.Eventually(q, "the events", func() error { return harness.Expect(count("Event") >= told+missing, count("Event")) })
}

// measure returns the median release over the median update.
func (q *queueBench) measure(waiting int) float64 {
	q.fill(waiting)
	var none corev1.PodList
	harness.Must(q, q.List(q.Context(), &none, client.Limit(1)))
	changes, err := q.cluster.Client.CoreV1().Pods("").Watch(q.Context(), metav1.ListOptions{ResourceVersion: none.ResourceVersion})
	harness.Must(q, err)
	defer changes.Stop()
	var updates, releases []time.Duration
	for round := range releaseRounds {
		added := q.next()
		harness.Must(q, q.Create(q.Context(), added))
		start := time.Now()
		harness.Must(q, q.Patch(q.Context(), added, client.RawPatch("application/strategic-merge-patch+json",
			fmt.Appendf(nil, `{"metadata":{"annotations":{"round":"%d"}}}`, round))))
		updates = append(updates, time.Since(start))

		start = time.Now()
		harness.Must(q, q.Delete(q.Context(), q.holder))
		for change := range changes.ResultChan() {
			pod := change.Object.(*corev1.Pod)
			if change.Type == watch.Modified && pod.UID != q.holder.UID && pod.Annotations[v1alpha1.ReleasedAnnotation] != "" {
				releases = append(releases, time.Since(start))
				q.holder = pod
				break
			}
		}
	}
	update, release := harness.Quantile(updates, 0.5), harness.Quantile(releases, 0.5)
	fmt.Printf("%5d waiting: an update takes %v; from sending a deletion to seeing the next gate lifted, %v (99th percentile %v)\n",
		waiting, update, release, harness.Quantile(releases, 0.99))
	return float64(release) / float64(update)
}
