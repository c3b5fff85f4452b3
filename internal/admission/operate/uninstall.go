package operate

import (
	"cmp"
	"context"
	"fmt"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/compiled"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/operator/uninstall"
)

// StopReplicas is the stage that keeps Narthex from undoing the rest. The webhooks then fail closed.
func StopReplicas(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	var own appsv1.DeploymentList
	ours := client.MatchingLabels{"app.kubernetes.io/name": "narthex"}
	err = c.List(ctx, &own, ours, client.MatchingFields{"metadata.name": registration.Name})
	for _, d := range own.Items {
		if *d.Spec.Replicas == 0 && d.Status.Replicas == 0 {
			continue
		}
		tasks = append(tasks, uninstall.Task{What: "stop the replicas in " + d.Namespace, Do: func(ctx context.Context) error {
			var pods corev1.PodList
			err := cmp.Or(uninstall.Edit(ctx, c, &d, func() { d.Spec.Replicas = new(int32(0)) }),
				c.List(ctx, &pods, client.InNamespace(d.Namespace), ours))
			for _, pod := range pods.Items {
				// One on a lost node stays for good, but does not outlive its grace.
				if pod.Status.Phase == corev1.PodRunning &&
					(pod.DeletionTimestamp == nil || time.Now().Before(pod.DeletionTimestamp.Time)) {
					return fmt.Errorf("%s still runs", pod.Name)
				}
			}
			return err
		}})
	}
	return tasks, err
}

// Unregister is the stage after which no pod is judged. The order stops a replica that is still up:
// it restores no webhook configuration without the ClusterRole, and compiles nothing without those.
func Unregister(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	objects, err := compiled.Installed(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, each := range []struct {
		kind string
		client.Object
	}{
		{"ClusterRole", &rbacv1.ClusterRole{}},
		{"MutatingWebhookConfiguration", &admissionv1.MutatingWebhookConfiguration{}},
		{"ValidatingWebhookConfiguration", &admissionv1.ValidatingWebhookConfiguration{}},
	} {
		switch err := c.Get(ctx, client.ObjectKey{Name: registration.Name}, each.Object); {
		case err == nil:
			tasks = append(tasks, uninstall.Delete(c, each.kind, each.Object))
		case client.IgnoreNotFound(err) != nil:
			return nil, err
		}
	}
	for _, object := range objects {
		tasks = append(tasks, uninstall.Delete(c, object.GetKind(), object))
	}
	return tasks, nil
}
