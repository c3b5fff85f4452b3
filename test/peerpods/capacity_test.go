package peerpods

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

func nodeNamed(name string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (f *fixture) awaitCapacity(name, want string) {
	f.Helper()
	harness.Eventually(f, name+" to advertise "+want, func() error {
		node, got := nodeNamed(name), "none"
		f.Reload(f, node)
		if slots, present := node.Status.Capacity[v1alpha1.VMResource]; present {
			got = slots.String()
		}
		return harness.Expect(got == want, got)
	})
}

func (f *fixture) setCapacity(value, annotations string) {
	f.Helper()
	f.must(f.Status().Patch(f.Context(), nodeNamed("node-1"), f.merge(fmt.Sprintf("{metadata: {annotations: {%s}}, status: {capacity: {%s: %s}, allocatable: {%[2]s: %[3]s}}}", annotations, v1alpha1.VMResource, value))))
}

func TestCapacityIsAdvertisedRepairedAndWithdrawn(t *testing.T) {
	f := newFixture(t)
	f.addPool(external, "limits: {total: 3, perNode: 2}, nodeSelector: {"+f.name+": worker}")
	f.awaitStatus(0, "warning capacity no node matches")
	for i := range 4 {
		f.create(fmt.Sprint("p", i))
	}
	f.awaitUse(3, 1)
	running := func(want int) {
		harness.Eventually(t, fmt.Sprint(want, " running pods"), func() error {
			got := 0
			for _, pod := range f.pods() {
				got += map[corev1.PodPhase]int{corev1.PodRunning: 1}[pod.Status.Phase]
			}
			return harness.Expect(got == want, got)
		})
	}
	label := func(node, value string) {
		f.must(f.Patch(t.Context(), nodeNamed(node), f.merge("metadata: {labels: {"+f.name+": "+value+"}}")))
	}
	label("node-1", "worker")
	running(2)
	f.awaitCapacity("node-2", "none")
	label("node-2", "worker")
	running(3)
	f.awaitUse(3, 1)

	for _, damage := range []string{"0", "null", "9"} {
		f.setCapacity(damage, "")
		f.awaitCapacity("node-1", "2")
	}
	// An adaptor's own figure stands. Without one, the pool's does.
	f.setCapacity("7", "kata.peerpods.io/caa-owner: adaptor")
	f.must(f.changePool("limits: {perNode: 4}"))
	f.awaitCapacity("node-2", "4")
	f.awaitStatus(0, "ok capacity 11 slots on 2 nodes")
	f.setCapacity("null", "")
	f.awaitCapacity("node-1", "4")
	f.setCapacity("4", "kata.peerpods.io/caa-owner: null")

	label("node-2", "null")
	f.awaitCapacity("node-2", "none")
	f.removePool()
	f.awaitCapacity("node-1", "none")
	if err := f.Get(t.Context(), client.ObjectKey{Name: f.name}, &nodev1.RuntimeClass{}); !apierrors.IsNotFound(err) {
		t.Errorf("got %v, want the pool's own class gone", err)
	}
}

func TestStatusNamesWhatIsMissing(t *testing.T) {
	f := newFixture(t)
	replica.Kill()
	f.must(f.Create(t.Context(), harness.Parse(t,
		`{apiVersion: narthex.dev/v1alpha1, kind: VMPool, metadata: {name: %s}, spec: {runtimeClassName: %[1]s, limits: {total: 1},
  provider: {libvirt: {uri: "qemu+ssh://127.0.0.1:1/system", image: i, credentialsSecretRef: {name: absent}}}}}`, f.name)))
	f.awaitStatus(1, "failed webhook the pods of", "failed runtime class there is no", "failed capacity node-1 does not advertise",
		"failed provider access no controller")
	replica = harness.Depose(f, cluster, serveFlags...)
	f.awaitStatus(1, "ok webhook the pods of", "ok runtime class", "ok capacity",
		`failed provider access reading the credentials in narthex-secrets: secrets "absent" not found`)

	// A cloud that cannot be swept keeps its pool, which says why.
	pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Name: f.name}}
	f.must(f.Delete(t.Context(), pool))
	f.awaitPool("to wait for its sweep", func(p *v1alpha1.VMPool) bool {
		return strings.Contains(fmt.Sprint(p.Status.Conditions), "Deleting reading the credentials")
	})
	f.must(f.Patch(t.Context(), pool, f.merge("metadata: {finalizers: null}")))
}
