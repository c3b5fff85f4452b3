package demo

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
)

//go:embed pool.yaml
var poolYAML []byte

func (t *tour) limitVMs(ctx context.Context) error {
	pool := &v1alpha1.VMPool{}
	if err := cmp.Or(yaml.Unmarshal(poolYAML, pool), t.client.Delete(ctx, newPod(team, "web"), client.GracePeriodSeconds(0))); err != nil {
		return err
	}
	if err := t.client.Create(ctx, pool); err != nil {
		return err
	}
	t.show("%s\nNo cloud is called here: the VMs are only counted.\n\n", poolYAML)
	if err := t.awaitGating(ctx, true); err != nil {
		return err
	}
	var pods []*corev1.Pod
	for i, show := range []func(context.Context, *corev1.Pod) error{t.showRunning, t.showRunning, t.showWaiting} {
		pod := newPod(team, fmt.Sprint("job-", i+1))
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("4Gi"),
		}
		pods = append(pods, pod)
		if err := t.client.Create(ctx, pod); err != nil {
			return err
		}
		if err := show(ctx, pod); err != nil {
			return err
		}
	}
	t.show("%s is deleted.", pods[0].Name)
	if err := cmp.Or(t.client.Delete(ctx, pods[0]), t.showRunning(ctx, pods[2])); err != nil {
		return err
	}
	return cmp.Or(t.client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(team)), t.removePool(ctx, pool))
}

func (t *tour) awaitGating(ctx context.Context, gated bool) error {
	return eventually(ctx, func() error {
		trial := newPod(team, "trial")
		if err := t.client.Create(ctx, trial, client.DryRunAll); err != nil || len(trial.Spec.SchedulingGates) > 0 != gated {
			return cmp.Or(err, errors.New("the change to the pool has not taken effect"))
		}
		return nil
	})
}

func (t *tour) removePool(ctx context.Context, pool *v1alpha1.VMPool) error {
	if err := t.client.Delete(ctx, pool); err != nil {
		return err
	}
	return t.awaitGating(ctx, false)
}

func (t *tour) showRunning(ctx context.Context, pod *corev1.Pod) error {
	if err := t.awaitRunning(ctx, pod); err != nil {
		return err
	}
	asked := pod.Spec.Containers[0].Resources.Requests
	t.show("%s: %s, sized at %s vCPUs and %s MiB; its worker is charged %s slot and %s CPU",
		pod.Name, pod.Status.Phase, pod.Annotations[sizing.VCPUsAnnotation], pod.Annotations[sizing.MemoryAnnotation],
		asked.Name(v1alpha1.VMResource, ""), asked.Cpu())
	return nil
}

func (t *tour) showWaiting(ctx context.Context, pod *corev1.Pod) error {
	return eventually(ctx, func() error {
		var events corev1.EventList
		err := t.client.List(ctx, &events, client.MatchingFields{"involvedObject.name": pod.Name, "reason": "WaitingForVM"})
		if err != nil || len(events.Items) == 0 {
			return cmp.Or(err, errors.New("the pod does not wait"))
		}
		t.show("%s: %s", pod.Name, events.Items[0].Message)
		return nil
	})
}
