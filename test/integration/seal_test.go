package integration

import (
	"strings"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/internal/seal"
	"github.com/narthex-dev/narthex/test/harness"
)

const sealedTemplate = `
metadata: {labels: {app: sealed}, annotations: {note: "quotes \" \\ \n é"}}
spec:
  tolerations: [{key: k, operator: Exists}]
  volumes: [{name: v, emptyDir: {}}]
  containers: [{name: app, image: "example.com/app:1", args: [a], resources: {limits: {memory: 2048Mi}}, volumeMounts: [{name: v, mountPath: /v}]}]
`

func TestASealAdmitsItsOwnPodAndNoOther(t *testing.T) {
	f := newFixture(t)
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: f.name, Name: "sealed"}}
	f.must(yaml.UnmarshalStrict([]byte(sealedTemplate), &deployment.Spec.Template))
	deployment.Spec.Selector = &metav1.LabelSelector{MatchLabels: deployment.Spec.Template.Labels}
	expression, err := seal.Deployment(deployment)
	f.must(err)
	// The lab dials no Service, so this webhook is dead.
	dead := f.podWebhook(registrationv1.WebhookClientConfig{Service: &registrationv1.ServiceReference{Namespace: f.name, Name: "dead"}})
	dead.MatchConditions = []registrationv1.MatchCondition{{Name: "seal", Expression: expression}}
	f.Add(t, &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Webhooks: []registrationv1.MutatingWebhook{dead}})
	f.awaitError(unreachable)

	deployment.Spec.Template.Annotations["kubectl.kubernetes.io/restartedAt"] = "2030-01-01T00:00:00+01:00"
	f.Add(t, deployment)
	harness.Eventually(t, "the sealed pod", func() error {
		f.Reload(t, deployment)
		return harness.Expect(deployment.Status.ReadyReplicas == 1, deployment.Status)
	})

	for _, edit := range [][2]string{
		{"app:1", "app:2"}, {"args: [a]", "args: [a, b]"}, {"args: [a]", "args: []"}, {"2048Mi", "1Gi"}, {"key: k, ", ""},
		{"name: app,", "name: app, securityContext: {privileged: true},"}, {"spec:", "spec:\n  hostPID: true"}, {"spec:", "spec:\n  nodeName: node-1"},
		{"spec:", "spec:\n  initContainers: [{name: i, image: i}]"}, {"/v}]}", "/v}]}, {name: more, image: i}"}, {"emptyDir: {}", "hostPath: {path: /}"},
		{"emptyDir: {}}", "emptyDir: {}}, {name: kube-api-access-x, hostPath: {path: /}}"},
		{"/v}", "/v}, {name: v, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}"},
		{"Exists}", "Exists}, {key: node.kubernetes.io/not-ready, operator: Exists}"},
		{"app: sealed", "app: sealed, more: x"}, {"labels: {app: sealed}, ", ""}, {"{note:", "{more: x, note:"},
		{"{note:", "{kubectl.kubernetes.io/restartedAt: x, note:"},
	} {
		pod := &corev1.Pod{}
		f.must(yaml.UnmarshalStrict([]byte(strings.Replace(sealedTemplate, edit[0], edit[1], 1)), pod))
		pod.Namespace, pod.Name = f.name, "variant"
		if err := f.Create(t.Context(), pod, client.DryRunAll); err == nil || !strings.Contains(err.Error(), unreachable) {
			t.Errorf("%q: got %v, want the webhook to be called", edit, err)
		}
	}
}
