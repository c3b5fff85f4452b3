package bench

import (
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

// BenchmarkAdmissionMemory takes the peak from the replica's start until it has admitted 5,000 pods of 100 tenants.
func BenchmarkAdmissionMemory(b *testing.B) {
	const tenants, podsEach, clients = 100, 50, 8
	cluster := startCluster(b, 0)
	narthex := launchRole(b, cluster, operator.Admission, "--compile=false")
	stop := samplePrivatePeak(narthex.PID())
	harness.Must(b, narthex.Await(b.Context(), narthex.Ready))

	c := harness.NewClient(b, cluster.Config)
	c.Add(b, &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "sandbox"}, Handler: "sandbox"})
	c.Add(b, harness.Parse(b,
		`{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: bench}, spec: {match: {tenants: ["*"]}, steps: %s}}`, threeEdits))
	c.AwaitPolicy(b, "bench", v1alpha1.ReasonActive)
	config, err := cluster.ConfigFor(operator.DefaultInstall().User(operator.Tenants), "system:masters")
	harness.Must(b, err)
	asSyncer := harness.NewClient(b, config)
	for n := range tenants {
		name := fmt.Sprint("tenant-", n)
		harness.Must(b, c.Create(b.Context(), &v1alpha1.Tenant{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.TenantSpec{KubeconfigSecretRef: v1alpha1.SecretRef{Name: name}},
		}))
		asSyncer.AddNamespace(b, name, map[string]string{v1alpha1.TenantLabel: name, "narthex.dev/tenant-id": name})
	}

	var template corev1.Pod
	harness.Must(b, yaml.UnmarshalStrict([]byte(benchPod), &template))
	var creating errgroup.Group
	creating.SetLimit(clients)
	for n := range tenants * podsEach {
		creating.Go(func() error {
			pod := template.DeepCopy()
			pod.Namespace = fmt.Sprint("tenant-", n%tenants)
			if err := c.Create(b.Context(), pod); err != nil {
				return err
			}
			return harness.Expect(pod.Spec.RuntimeClassName != nil, "a pod that the policy did not edit")
		})
	}
	harness.Must(b, creating.Wait())
	harness.Target(b, "Peak private memory of admission with 5,000 pods and 100 tenants, MiB", stop(), 30)
}
