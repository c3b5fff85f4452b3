package operator_test

import (
	"context"
	"errors"
	"log/slog"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/operator/health"
)

func TestEachRoleActsAsItsOwnAccount(t *testing.T) {
	const prefix = "system:serviceaccount:system:narthex"
	type users = map[operator.Role]string
	for name, test := range map[string]struct {
		as   string
		want users
	}{
		"one role has its own credentials": {want: users{operator.Tenants: ""}},
		"several roles impersonate":        {want: users{operator.Admission: prefix, operator.PeerPods: prefix + "-peer-pods"}},
		"a chosen user is kept":            {as: "chosen", want: users{operator.Admission: "chosen", operator.Reports: "chosen"}},
	} {
		t.Run(name, func(t *testing.T) {
			envs, runners := make(chan operator.Env, len(test.want)), map[operator.Role]operator.Runner{}
			for role := range test.want {
				runners[role] = func(_ context.Context, env operator.Env) error { envs <- env; return nil }
			}
			if err := run(t, &rest.Config{Impersonate: rest.ImpersonationConfig{UserName: test.as}}, runners); err != nil {
				t.Fatal(err)
			}
			close(envs)
			got := users{}
			for env := range envs {
				got[env.Role] = env.Config.Impersonate.UserName
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestARoleThatFailsStopsTheOthers(t *testing.T) {
	err := run(t, &rest.Config{}, map[operator.Role]operator.Runner{
		operator.Admission: func(ctx context.Context, _ operator.Env) error { <-ctx.Done(); return nil },
		operator.Reports:   func(context.Context, operator.Env) error { return errors.New("a bad file") },
	})
	if err == nil || err.Error() != "role reports: a bad file" {
		t.Errorf("got %v", err)
	}
}

func run(t *testing.T, config *rest.Config, runners map[operator.Role]operator.Runner) error {
	o := operator.Options{Install: operator.Install{Name: "narthex", Namespace: "system"}, MetricsAddress: "0", HealthAddress: "127.0.0.1:0"}
	return operator.Run(t.Context(), config, o, slog.New(slog.DiscardHandler), runners)
}

func TestHealthReportsEachDeployment(t *testing.T) {
	deployment := func(role operator.Role, wanted, ready int32) client.Object {
		return &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "system", Name: operator.DefaultInstall().NameOf(role),
				Labels: map[string]string{"app.kubernetes.io/name": "narthex", operator.RoleLabel: string(role)},
			},
			Spec: appsv1.DeploymentSpec{Replicas: &wanted}, Status: appsv1.DeploymentStatus{ReadyReplicas: ready},
		}
	}
	for name, test := range map[string]struct {
		deployments  []client.Object
		want         []health.Check
		admissionOff bool
	}{
		"outside the cluster": {},
		"admission alone":     {deployments: []client.Object{deployment(operator.Admission, 2, 0)}},
		"reports alone": {
			deployments: []client.Object{deployment(operator.Reports, 1, 1)}, admissionOff: true,
			want: []health.Check{health.Of("role reports", health.OK, "1 of 1 ready")},
		},
		"roles that are down": {
			deployments: []client.Object{deployment(operator.Admission, 2, 2), deployment(operator.PeerPods, 0, 0), deployment(operator.Tenants, 2, 1)},
			want: []health.Check{
				health.Of("role tenants", health.Failed, "1 of 2 ready"), health.Of("role peer-pods", health.Failed, "0 of 0 ready"),
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := fake.NewClientBuilder().WithObjects(test.deployments...).Build()
			if diff := cmp.Diff(test.want, operator.Health(t.Context(), c)); diff != "" {
				t.Error(diff)
			}
			if got := operator.SwitchedOff(t.Context(), c, operator.Admission); got != test.admissionOff {
				t.Errorf("admission is switched off: got %t", got)
			}
		})
	}
}
