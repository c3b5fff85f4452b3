package tenant

import (
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator/health"
)

func TestATenantIsHealthyOnlyOnARunningReplica(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	lease := func(name, holder string, age time.Duration) coordinationv1.Lease {
		return coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: &holder, RenewTime: new(metav1.NewMicroTime(now.Add(-age)))},
		}
	}
	running := runningReplicas([]coordinationv1.Lease{
		lease("running", "a", time.Second), lease("clock-ahead", "b", -time.Hour), lease("released", "", 0), lease("dead", "c", time.Hour),
	}, now)
	for replica, healthy := range map[string]bool{
		"running": true, "clock-ahead": true, "released": false, "dead": false, "missing": false, "": false,
	} {
		got := checkTenant(&v1alpha1.Tenant{Status: v1alpha1.TenantStatus{
			Replica: replica, Conditions: []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}},
		}}, running)
		if want := map[bool]health.State{true: health.OK, false: health.Warning}[healthy]; got.State != want {
			t.Errorf("on the replica %q: got %+v", replica, got)
		}
	}
}
