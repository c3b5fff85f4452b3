package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func newPod(namespace, name string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.com/app:1"}}},
	}
}

// eventually retries, since the API server takes a moment to see a change.
func eventually(ctx context.Context, attempt func() error) error {
	var last error
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		last = attempt()
		return last == nil, nil
	})
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return last
}

// createFromYAML decodes manifest into object, and creates it.
func (t *tour) createFromYAML(ctx context.Context, manifest []byte, object client.Object) error {
	if err := yaml.Unmarshal(manifest, object); err != nil {
		return err
	}
	return t.client.Create(ctx, object)
}

func (t *tour) awaitRunning(ctx context.Context, pod *corev1.Pod) error {
	return eventually(ctx, func() error {
		if err := t.client.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil {
			return err
		}
		if pod.Status.Phase != corev1.PodRunning {
			return fmt.Errorf("the pod is %s", pod.Status.Phase)
		}
		return nil
	})
}

// awaitAdmission repeats a dry run of one of the team's pods until the admitted pod passes check.
func (t *tour) awaitAdmission(ctx context.Context, check func(*corev1.Pod) bool) error {
	return eventually(ctx, func() error {
		pod := newPod(team, "trial")
		if err := t.client.Create(ctx, pod, client.DryRunAll); err != nil {
			return err
		}
		if !check(pod) {
			return errors.New("the change has not taken effect in admission")
		}
		return nil
	})
}

// expectRefusal creates a pod, and returns the API server's message if it is refused in the expected way.
func (t *tour) expectRefusal(ctx context.Context, pod *corev1.Pod, isExpected func(error) bool) (message string, err error) {
	switch err := t.client.Create(ctx, pod); {
	case err == nil:
		return "", fmt.Errorf("the pod %s was admitted", pod.Name)
	case isExpected(err):
		return err.Error(), nil
	default:
		return "", err
	}
}
