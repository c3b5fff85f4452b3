package tenant

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator/uninstall"
)

// Release is the stage that lets Tenants be deleted. It leaves them, and their pods and claims, for a later install.
func Release(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	var tenants v1alpha1.TenantList
	err = uninstall.List(ctx, c, &tenants)
	for _, t := range tenants.Items {
		if slices.Contains(t.Finalizers, finalizer) {
			tasks = append(tasks, uninstall.Task{What: "remove the finalizer of Tenant " + t.Name, Do: func(ctx context.Context) error {
				return uninstall.Edit(ctx, c, &t, func() { controllerutil.RemoveFinalizer(&t, finalizer) })
			}})
		}
	}
	return tasks, err
}
