package operate

import (
	"context"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/compiled"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/operator/uninstall"
)

// Unregister is the stage after which no policy is enforced. The order stops a replica that is still up:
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
