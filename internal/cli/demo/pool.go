package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
)

//go:embed pool.yaml
var poolYAML []byte

func (t *tour) limitVMs(ctx context.Context) error {
	pool := &v1alpha1.VMPool{}
	if err := t.client.Delete(ctx, newPod(team, "web"), client.GracePeriodSeconds(0)); err != nil {
		return err
	}
	if err := t.createFromYAML(ctx, poolYAML, pool); err != nil {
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
	if err := t.client.Delete(ctx, pods[0]); err != nil {
		return err
	}
	if err := t.showRunning(ctx, pods[2]); err != nil {
		return err
	}
	if err := t.client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(team)); err != nil {
		return err
	}
	return t.removePool(ctx, pool)
}

// awaitGating waits until new pods get a scheduling gate, or until they do not.
func (t *tour) awaitGating(ctx context.Context, gated bool) error {
	return t.awaitAdmission(ctx, func(pod *corev1.Pod) bool { return (len(pod.Spec.SchedulingGates) > 0) == gated })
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
	requests := pod.Spec.Containers[0].Resources.Requests
	t.show("%s: %s, sized at %s vCPUs and %s MiB; its worker is charged %s slot and %s CPU",
		pod.Name, pod.Status.Phase, pod.Annotations[sizing.VCPUsAnnotation], pod.Annotations[sizing.MemoryAnnotation],
		requests.Name(v1alpha1.VMResource, ""), requests.Cpu())
	return nil
}

func (t *tour) showWaiting(ctx context.Context, pod *corev1.Pod) error {
	return eventually(ctx, func() error {
		var events corev1.EventList
		err := t.client.List(ctx, &events, client.MatchingFields{"involvedObject.name": pod.Name, "reason": "WaitingForVM"})
		if err != nil {
			return err
		}
		if len(events.Items) == 0 {
			return errors.New("the pod has no WaitingForVM event")
		}
		t.show("%s: %s", pod.Name, events.Items[0].Message)
		return nil
	})
}
