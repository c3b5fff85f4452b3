package syncer

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const roleBindingRetryInterval = 5 * time.Second

// UpdateRoleBindings makes User the only subject of the syncer's RoleBinding in every host namespace, and retries until that is
// done or ctx ends. Namespaces from an earlier release bind the admission role's account instead. A session repairs its own
// namespaces, but those of a deleted or misconfigured Tenant have no session. It does not need Start.
func (h *Host) UpdateRoleBindings(ctx context.Context) {
	for {
		err := h.updateRoleBindings(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		h.Log.Error("could not update the RoleBindings in tenants' namespaces", "error", err)
		select {
		case <-ctx.Done():
			return
		case <-h.Clock.After(roleBindingRetryInterval):
		}
	}
}

func (h *Host) updateRoleBindings(ctx context.Context) error {
	var bindings rbacv1.RoleBindingList
	if err := h.Live.List(ctx, &bindings, client.MatchingFields{metav1.ObjectNameField: guardName}); err != nil {
		return err
	}
	var errs []error
	for _, binding := range bindings.Items {
		if err := h.updateRoleBinding(ctx, &binding); client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("in %s: %w", binding.Namespace, err))
		}
	}
	return errors.Join(errs...)
}

func (h *Host) updateRoleBinding(ctx context.Context, binding *rbacv1.RoleBinding) error {
	if binding.RoleRef.Name != guardName || equality.Semantic.DeepEqual(binding.Subjects, subjects(h.User)) {
		return nil
	}
	namespace := &corev1.Namespace{}
	if err := h.Live.Get(ctx, client.ObjectKey{Name: binding.Namespace}, namespace); err != nil {
		return err
	}
	if namespace.Labels[translate.IDLabel] == "" {
		return nil // somebody else made this binding
	}
	binding.Subjects = subjects(h.User)
	return h.Live.Update(ctx, binding)
}
