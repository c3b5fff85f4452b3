package tenant

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator/health"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
)

const guardName = "narthex-tenants"

// Health says whether each tenant is being synced. A cluster without one has no checks.
func Health(ctx context.Context, c client.Reader) []health.Check {
	var tenants v1alpha1.TenantList
	if err := c.List(ctx, &tenants); err != nil && !meta.IsNoMatchError(err) {
		return []health.Check{health.Of("tenants", health.Failed, err.Error())}
	}
	if len(tenants.Items) == 0 {
		return nil
	}
	checks := []health.Check{health.Of("tenants", health.OK, "only Narthex may give a namespace to a tenant")}
	key := client.ObjectKey{Name: guardName}
	if err := cmp.Or(c.Get(ctx, key, &admissionv1.ValidatingAdmissionPolicy{}),
		c.Get(ctx, key, &admissionv1.ValidatingAdmissionPolicyBinding{})); err != nil {
		checks[0] = health.Of("tenants", health.Failed, "anybody could give a namespace to a tenant: "+err.Error())
	}
	for i := range tenants.Items {
		checks = append(checks, checkTenant(&tenants.Items[i]))
	}
	return checks
}

// checkTenant only warns of what a tenant can bring about, so that none can make the install look broken.
func checkTenant(t *v1alpha1.Tenant) health.Check {
	name := "tenant " + t.Name
	switch ready := meta.FindStatusCondition(t.Status.Conditions, v1alpha1.ConditionReady); {
	case ready == nil || ready.ObservedGeneration != t.Generation:
		return health.Of(name, health.Failed, "no syncer has reported on its latest version; is tenants.enabled set?")
	case ready.Status == metav1.ConditionTrue:
		pods := t.Status.Used[corev1.ResourcePods]
		syncing := strings.TrimSuffix(fmt.Sprintf("syncing %s pods; %s", &pods, ready.Message), "; ")
		reserved := meta.FindStatusCondition(t.Status.Conditions, syncer.ConditionRangeReserved)
		if reserved != nil && reserved.Status != metav1.ConditionTrue && reserved.Reason != syncer.ReasonReserving {
			return health.Of(name, health.Warning, syncing+"; "+reserved.Message)
		}
		return health.Of(name, health.OK, syncing)
	case ready.Reason == reasonInvalid:
		return health.Of(name, health.Failed, ready.Message)
	default:
		return health.Of(name, health.Warning, ready.Reason+": "+ready.Message)
	}
}
