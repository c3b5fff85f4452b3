package operator

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/operator/health"
	"github.com/narthex-dev/narthex/internal/operator/uninstall"
)

const nameLabel = "app.kubernetes.io/name"

// findDeployments returns the Deployments of the given roles. It searches every namespace, since the
// commands do not know where the chart is installed. A Narthex that runs outside the cluster has none.
func findDeployments(ctx context.Context, c client.Reader, roles ...Role) (found []*appsv1.Deployment, err error) {
	install := DefaultInstall()
	var list appsv1.DeploymentList
	if err := c.List(ctx, &list, client.MatchingLabels{nameLabel: install.Name}); err != nil {
		return nil, fmt.Errorf("listing Narthex's Deployments: %w", err)
	}
	for _, role := range roles {
		for i, d := range list.Items {
			if d.Name == install.NameOf(role) {
				found = append(found, &list.Items[i])
			}
		}
	}
	return found, nil
}

// SwitchedOff reports whether the chart is installed without a role.
func SwitchedOff(ctx context.Context, c client.Reader, role Role) bool {
	all, err := findDeployments(ctx, c, Roles()...)
	isRole := func(d *appsv1.Deployment) bool { return d.Name == DefaultInstall().NameOf(role) }
	return err == nil && len(all) > 0 && !slices.ContainsFunc(all, isRole)
}

// Health says whether the replicas of each role are ready, apart from admission, which has checks of its own.
// A role that is down cannot correct the statuses that it wrote, so those alone do not show that it works.
func Health(ctx context.Context, c client.Reader) (checks []health.Check) {
	deployments, err := findDeployments(ctx, c, slices.DeleteFunc(Roles(), func(role Role) bool { return role == Admission })...)
	switch {
	case apierrors.IsForbidden(err):
		return []health.Check{health.Of("roles", health.Warning, "not checked: "+err.Error())}
	case err != nil:
		return []health.Check{health.Of("roles", health.Failed, err.Error())}
	}
	for _, d := range deployments {
		checks = append(checks, CheckReplicas("role "+d.Labels[RoleLabel], d))
	}
	return checks
}

// CheckReplicas fails unless a Deployment has replicas, and all of them are ready.
func CheckReplicas(name string, d *appsv1.Deployment) health.Check {
	ready, wanted := d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1)
	check := health.Of(name, health.OK, fmt.Sprintf("%d of %d ready", ready, wanted))
	if ready == 0 || ready < wanted {
		check.State = health.Failed
	}
	return check
}

// StopReplicas is the stage of an uninstall that keeps Narthex from undoing the rest. The webhooks then fail closed.
func StopReplicas(ctx context.Context, c client.Client) ([]uninstall.Task, error) {
	deployments, err := findDeployments(ctx, c, Roles()...)
	if err != nil {
		return nil, err
	}
	var tasks []uninstall.Task
	namespaces := sets.New[string]()
	for _, d := range deployments {
		if *d.Spec.Replicas == 0 && d.Status.Replicas == 0 {
			continue
		}
		namespaces.Insert(d.Namespace)
		tasks = append(tasks, uninstall.Task{What: "stop the replicas of " + d.Namespace + "/" + d.Name, Do: func(ctx context.Context) error {
			return uninstall.Edit(ctx, c, d, func() { d.Spec.Replicas = new(int32(0)) })
		}})
	}
	for _, namespace := range sets.List(namespaces) {
		tasks = append(tasks, uninstall.Task{What: "wait for the replicas in " + namespace + " to stop", Do: func(ctx context.Context) error {
			return checkStopped(ctx, c, namespace)
		}})
	}
	return tasks, nil
}

func checkStopped(ctx context.Context, c client.Reader, namespace string) error {
	var pods corev1.PodList
	if err := c.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{nameLabel: DefaultInstall().Name}); err != nil {
		return err
	}
	for _, pod := range pods.Items {
		// A pod on a lost node is never removed, but its grace period ends.
		if pod.Status.Phase == corev1.PodRunning && (pod.DeletionTimestamp == nil || time.Now().Before(pod.DeletionTimestamp.Time)) {
			return fmt.Errorf("%s still runs", pod.Name)
		}
	}
	return nil
}
