package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http/httptest"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/fakeec2"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const cloudPool = `{metadata: {name: cloud}, spec: {runtimeClassName: kata, limits: {total: 1},
  sizing: {instanceTypes: [{name: m6a.large, vcpus: 2, memory: 8Gi}]},
  provider: {aws: {region: demo-1, endpoint: %q, image: ami-1, subnetID: demo, consistencySeconds: 1, credentialsSecretRef: {name: cloud}}}}}`

// inTurn stops at the first step that fails.
func inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (t *tour) loseNodes(ctx context.Context) error {
	cloud := &fakeec2.Cloud{}
	server := httptest.NewServer(cloud)
	defer server.Close()
	pool, holder, shop := &v1alpha1.VMPool{}, newPod(team, "holder"), &corev1.Pod{}
	keys := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: "cloud"},
		StringData: map[string]string{"AWS_ACCESS_KEY_ID": "demo", "AWS_SECRET_ACCESS_KEY": "demo"},
	}
	labels := map[string]string{"app": "shop"}
	deployments := t.tenant.Client.AppsV1().Deployments(metav1.NamespaceDefault)
	t.show("The cloud is simulated. The demo asks for each VM, as a worker's agent would.\n\n")
	return inTurn(
		func() error {
			return cmp.Or(yaml.Unmarshal(fmt.Appendf(nil, cloudPool, server.URL), pool), t.client.Create(ctx, keys),
				t.client.Create(ctx, pool))
		},
		func() error { return t.awaitGating(ctx, true) },
		func() error { return t.client.Create(ctx, holder) },
		func() error { return t.boot(ctx, holder) },
		func() error {
			_, err := deployments.Create(ctx, &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: "shop"}, Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: newPod("", "").Spec},
			}}, metav1.CreateOptions{})
			return err
		},
		func() error { return t.awaitTenantsPod(ctx, shop) },
		func() error { return t.showWaiting(ctx, shop) },
		func() error { t.show("holder is deleted."); return t.client.Delete(ctx, holder) },
		func() error { return t.boot(ctx, shop) },
		func() error { return t.replaceNodes(ctx) },
		func() error { return t.awaitTenantsPod(ctx, shop) },
		func() error { return t.boot(ctx, shop) },
		func() error {
			made, peak := cloud.Counts()
			t.show("%d VMs were made, never more than %d at once, and %d is left.", made, peak, len(cloud.Live()))
			if peak != 1 || len(cloud.Live()) != 1 {
				return errors.New("a VM has leaked")
			}
			return deployments.Delete(ctx, "shop", metav1.DeleteOptions{})
		},
		func() error { return t.removePool(ctx, pool) },
	)
}

// awaitTenantsPod fills pod with another than it has now.
func (t *tour) awaitTenantsPod(ctx context.Context, pod *corev1.Pod) error {
	return eventually(ctx, func() error {
		var pods corev1.PodList
		err := t.client.List(ctx, &pods, client.InNamespace(translate.HostNamespace(t.tenant.Object, metav1.NamespaceDefault)),
			client.MatchingLabels{"app": "shop"})
		if err != nil || len(pods.Items) != 1 || pods.Items[0].UID == pod.UID {
			return cmp.Or(err, errors.New("the tenant's pod has not come"))
		}
		*pod = pods.Items[0]
		return nil
	})
}

func (t *tour) boot(ctx context.Context, pod *corev1.Pod) error {
	if err := t.awaitRunning(ctx, pod); err != nil {
		return err
	}
	record := lab.PodVM(pod)
	if err := t.client.Create(ctx, record); err != nil {
		return err
	}
	return eventually(ctx, func() error {
		if err := t.client.Get(ctx, client.ObjectKeyFromObject(record), record); err != nil || record.Status.Phase != v1alpha1.VMRunning {
			return cmp.Or(err, fmt.Errorf("the VM is %s: %s", record.Status.Phase, record.Status.Message))
		}
		t.show("%s: Running in the pool %s, with the class %s, on the VM %s",
			pod.Name, pod.Spec.NodeSelector["pool"], *pod.Spec.RuntimeClassName, record.Status.InstanceID)
		return nil
	})
}

func (t *tour) replaceNodes(ctx context.Context) (err error) {
	t.show("\nEvery node is lost with its pods, and Narthex with them. New nodes come, and Narthex is started on one.")
	t.narthex.Kill()
	var pods corev1.PodList
	err = cmp.Or(t.client.DeleteAllOf(ctx, &corev1.Node{}), t.client.List(ctx, &pods))
	for _, pod := range pods.Items {
		err = cmp.Or(err, client.IgnoreNotFound(t.client.Delete(ctx, &pod, client.GracePeriodSeconds(0))))
	}
	for i := range nodes {
		err = cmp.Or(err, t.client.Create(ctx, lab.SimulatedNode(i)))
	}
	if err == nil {
		t.narthex, err = t.cluster.TakeOver(ctx)
	}
	return err
}
