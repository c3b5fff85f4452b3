package demo

import (
	"context"
	_ "embed"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/operate"
	"github.com/narthex-dev/narthex/internal/admission/store"
)

//go:embed policy.yaml
var policyYAML []byte

const (
	team        = "team-a"
	batchPolicy = `{metadata: {name: batch}, spec: {match: {podSelector: {matchLabels: {kind: batch}}},
  steps: [{uses: nodeSelector, with: {labels: {pool: sandbox}}}]}}`
)

func (t *tour) applyPolicy(ctx context.Context) error {
	policy := store.NewObject()
	if err := yaml.Unmarshal(policyYAML, policy); err != nil {
		return err
	}
	namespace := &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: team, Labels: map[string]string{"tier": "untrusted", "pool": "sandbox"}},
	}
	for _, object := range []client.Object{
		namespace, &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "kata"}, Handler: "kata"}, policy,
	} {
		if err := t.client.Create(ctx, object); err != nil {
			return err
		}
	}
	t.show("%s\nNamespace %s has the labels tier=%s and pool=%s.", policyYAML, team, namespace.Labels["tier"], namespace.Labels["pool"])
	return t.awaitAdmission(ctx, func(pod *corev1.Pod) bool { return pod.Spec.RuntimeClassName != nil })
}

func (t *tour) admitPod(ctx context.Context) error {
	pod := newPod(team, "web")
	pod.Spec.NodeSelector = map[string]string{"pool": "trusted"}
	if err := t.client.Create(ctx, pod); err != nil {
		return err
	}
	if err := t.awaitRunning(ctx, pod); err != nil {
		return err
	}
	if len(pod.Spec.InitContainers) == 0 {
		return errors.New("the pod has no sidecar")
	}
	sidecar := pod.Spec.InitContainers[0]
	t.show("pool:           %s\nruntime class:  %s\nsidecar:        %s (%s)\nstatus:         %s on %s",
		pod.Spec.NodeSelector["pool"], ptr.Deref(pod.Spec.RuntimeClassName, ""), sidecar.Name, sidecar.Image, pod.Status.Phase,
		pod.Spec.NodeName)
	return nil
}

func (t *tour) refusePod(ctx context.Context) error {
	pod := newPod(team, "miner")
	pod.Spec.Containers[0].Image = "example.org/miner:1"
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
	message, err := t.expectRefusal(ctx, pod, apierrors.IsForbidden)
	if err != nil {
		return err
	}
	t.show("%s", message)
	return nil
}

func (t *tour) compilePolicy(ctx context.Context) error {
	policy := &v1alpha1.PodPolicy{}
	if err := t.createFromYAML(ctx, []byte(batchPolicy), policy); err != nil {
		return err
	}
	return eventually(ctx, func() error {
		if err := t.client.Get(ctx, client.ObjectKeyFromObject(policy), policy); err != nil {
			return err
		}
		if !meta.IsStatusConditionTrue(policy.Status.Conditions, v1alpha1.ConditionInServer) {
			return errors.New("the policy is not compiled")
		}
		return nil
	})
}

func (t *tour) failClosed(ctx context.Context) error {
	if err := t.compilePolicy(ctx); err != nil {
		return err
	}
	t.narthex.Kill()
	pinned := newPod(metav1.NamespaceDefault, "report")
	pinned.Labels = map[string]string{"kind": "batch"}
	if err := t.client.Create(ctx, pinned); err != nil {
		return err
	}
	if pinned.Spec.NodeSelector["pool"] == "" {
		return errors.New("the compiled policy did not change the pod")
	}
	t.show("default/report: admitted and pinned to the pool %s, by the compiled policy", pinned.Spec.NodeSelector["pool"])
	message, err := t.expectRefusal(ctx, newPod(team, "second"), apierrors.IsInternalError)
	if err != nil {
		return err
	}
	cause, _, _ := strings.Cut(message, ": failed to call")
	t.show("%s/second: refused (%s)", team, cause)
	return t.admit(ctx, newPod(metav1.NamespaceDefault, "bystander"))
}

func (t *tour) suspend(ctx context.Context) error {
	suspension, err := operate.Suspend(ctx, t.client, t.catalog, "untrusted", time.Hour, "demo")
	if err != nil {
		return err
	}
	t.show("on record: suspended by %s until %s", suspension.By, suspension.Until.UTC().Format(time.RFC3339))
	return t.admit(ctx, newPod(team, "second"))
}

func (t *tour) admit(ctx context.Context, pod *corev1.Pod) error {
	if err := eventually(ctx, func() error { return t.client.Create(ctx, pod) }); err != nil {
		return err
	}
	t.show("%s/%s: admitted", pod.Namespace, pod.Name)
	return nil
}
