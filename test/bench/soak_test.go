package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"regexp"
	"strconv"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/test/harness"
)

var soakTime = flag.Duration("soak", 0, "how long BenchmarkSoak runs")

const soakLimit = 4

var soakFlags = []string{
	"--check-interval=10s", "--certificate-overlap=1s", "--cloud-timeout=2s", "--cloud-poll-interval=200ms", "--sweep-interval=20s",
}

type soak struct {
	*testing.B
	host, tenant *harness.Client
	cluster      *lab.Cluster
	guest        *lab.Tenant
	narthex      *lab.Replica
	cloud        *fakeec2.Cloud
	asked        map[types.UID]bool
}

func startSoak(b *testing.B) *soak {
	s := &soak{B: b, cloud: &fakeec2.Cloud{}, asked: map[types.UID]bool{}}
	s.cluster, s.narthex = startNarthex(b, 2, soakFlags...)
	s.guest = startTenants(b, s.cluster, 1)[0]
	s.host, s.tenant = harness.NewClient(b, s.cluster.Config), harness.NewClient(b, s.guest.Config)
	server := httptest.NewServer(s.cloud)
	b.Cleanup(server.Close)
	s.host.Add(b, harness.Parse(b, `{apiVersion: v1, kind: Secret, metadata: {namespace: narthex-secrets, name: aws}, stringData: {AWS_ACCESS_KEY_ID: a, AWS_SECRET_ACCESS_KEY: b}}`))
	s.host.Add(b, harness.Parse(b,
		`{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: vm}, spec: {runtimeClassName: vm, limits: {total: %d},
  sizing: {instanceTypes: [{name: m6a.large, vcpus: 2, memory: 8Gi}]},
  provider: {aws: {region: test-1, endpoint: %q, image: ami-1, subnetID: s, consistencySeconds: 1, credentialsSecretRef: {name: aws}}}}}`,
		soakLimit, server.URL))
	s.host.Add(b, harness.Parse(b, `{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: tenants}, spec: {match: {tenants: ["*"]},
  steps: [{uses: nodeSelector, with: {labels: {pool: sandbox}}}, {uses: runtimeClass, with: {name: vm}}]}}`))
	s.host.AwaitPolicy(b, "tenants", v1alpha1.ReasonActive)
	harness.Must(b, s.cluster.Register(b.Context(), s.guest))
	s.tenant.Add(b, harness.Parse(b, `{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: app, image: example.com/app}]}}}}`))
	return s
}

func (s *soak) patch(c client.Client, object, format string, args ...any) error {
	return c.Patch(s.Context(), harness.Parse(s, "%s", object), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

func (s *soak) scale(replicas int) {
	harness.Must(s, s.patch(s.tenant, "{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: web}}",
		`{"spec": {"replicas": %d}}`, replicas))
}

func (s *soak) pods(c client.Client) []corev1.Pod {
	var pods corev1.PodList
	harness.Must(s, c.List(s.Context(), &pods, client.MatchingLabels{"app": "web"}))
	return pods.Items
}

// playAgent asks for each running pod's VM, and checks that none has escaped the policy.
func (s *soak) playAgent() {
	for _, pod := range s.pods(s.host) {
		if pod.Spec.NodeSelector["pool"] != "sandbox" || pod.Labels[v1alpha1.VMPoolLabel] != "vm" {
			s.Fatalf("%s has escaped", pod.Name)
		}
		if pod.Status.Phase == corev1.PodRunning && !s.asked[pod.UID] {
			s.asked[pod.UID] = true
			harness.Must(s, s.host.Create(s.Context(), lab.PodVM(&pod)))
		}
	}
}

func (s *soak) churn(random *rand.Rand, round int, crashing bool) {
	if pods := s.pods(s.tenant); len(pods) > 0 {
		harness.Must(s, client.IgnoreNotFound(s.tenant.Delete(s.Context(), &pods[random.IntN(len(pods))])))
	}
	s.playAgent()
	switch round % 30 {
	case 0, 10, 20:
		s.scale(2 + random.IntN(2*soakLimit))
	case 5: // the policy moves between the server and the webhook; it is refused while no replica answers
		_ = s.patch(s.host, "{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: tenants}}",
			`{"spec": {"exemptions": %s}}`,
			[]string{
				"null", `[{"step": "nodeSelector", "namespace": "a", "serviceAccount": "b", "reason": "c", "expires": "2040-01-01T00:00:00Z"}]`,
			}[round/30%2])
	case 15: // the tenant's session restarts
		harness.Must(s, s.patch(s.host, "{apiVersion: narthex.dev/v1alpha1, kind: Tenant, metadata: {name: tenant-1}}",
			`{"metadata": {"labels": {"round": "%d"}}}`, round))
	case 18:
		s.cluster.Scheduler.Kill()
		harness.Must(s, s.cluster.StartScheduler())
	case 25:
		if crashing {
			s.narthex.Kill()
			s.narthex = harness.Depose(s, s.cluster, soakFlags...)
		}
	}
}

// settle waits until both sides and the cloud agree on so many pods.
func (s *soak) settle(replicas int) {
	s.scale(replicas)
	harness.Eventually(s, "everything to agree", func() error {
		s.playAgent()
		var records v1alpha1.PodVMList
		var tokens corev1.SecretList
		err := errors.Join(s.host.List(s.Context(), &records), s.host.List(s.Context(), &tokens, client.HasLabels{"narthex.dev/tenant-id"}))
		running := 0
		for _, pod := range s.pods(s.tenant) {
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				running++
			}
		}
		counts := [6]int{len(s.pods(s.tenant)), running, len(s.pods(s.host)), len(records.Items), len(s.cloud.Live()), len(tokens.Items)}
		return errors.Join(err, harness.Expect(counts == [6]int{replicas, replicas, replicas, replicas, replicas, replicas}, counts))
	})
}

func (s *soak) metric(name string) float64 {
	text := harness.Metrics(s, s.narthex)
	value, err := strconv.ParseFloat(regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindStringSubmatch(text)[1], 64)
	harness.Must(s, err)
	return value
}

// BenchmarkSoak kills Narthex again and again in its first quarter. One process then lives through the rest.
func BenchmarkSoak(b *testing.B) {
	if *soakTime == 0 {
		b.Skip("pass -soak")
	}
	s, random, round := startSoak(b), rand.New(rand.NewPCG(1, 2)), 0
	var goroutines, memory [4]float64
	for quarter := range 4 {
		ctx, cancel := context.WithTimeout(b.Context(), *soakTime/4)
		for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; round++ {
			<-tick
			s.churn(random, round, quarter == 0)
		}
		cancel()
		s.settle(soakLimit)
		goroutines[quarter] = s.metric("go_goroutines")
		memory[quarter] = harness.UsageOf(b, s.narthex.PID()).Private / 1e6
	}
	s.settle(0)
	made, peak := s.cloud.Counts()
	fmt.Printf("%d rounds and %d VMs; after each quarter, %v goroutines and %.1f MB of private memory\n", round, made, goroutines, memory)
	harness.Target(b, "the most VMs at once", float64(peak), soakLimit)
	harness.Target(b, "goroutines at the end, over those at half time", goroutines[3]/goroutines[1], 1.05)
	harness.Target(b, "private memory at the end, over that at half time", memory[3]/memory[1], 1.1)
}
