package drill

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/internal/lockout"
)

const bootstrappers = "system:bootstrappers"

var (
	controllerManager = lockout.Ref{Name: "the controller manager"}
	scheduler         = lockout.Ref{Name: "the scheduler"}
	newNode           = lockout.Ref{Name: "a new node"}

	leaders = map[string]lockout.Ref{binaries.ControllerManager: controllerManager, binaries.Scheduler: scheduler}
)

// schedulerConfig makes the scheduler heed only taints. One node then suits every
// pod, and no template needs an edit that would break its seal.
func (d *drill) schedulerConfig(dir string) (flag string, err error) {
	kubeconfig, err := d.lab.AddUser("system:" + binaries.Scheduler)
	if err != nil {
		return "", err
	}
	const plugins = `{"multiPoint": {"disabled": [{"name": "*"}],
		"enabled": [{"name": "PrioritySort"}, {"name": "SchedulingGates"}, {"name": "TaintToleration"}, {"name": "DefaultBinder"}]}}`
	var profiles []map[string]any
	for name := range d.stage.schedulers {
		profiles = append(profiles, map[string]any{"schedulerName": name, "plugins": json.RawMessage(plugins)})
	}
	data, err := json.Marshal(map[string]any{
		"apiVersion":           "kubescheduler.config.k8s.io/v1",
		"kind":                 "KubeSchedulerConfiguration",
		"profiles":             profiles,
		"podMaxBackoffSeconds": 2,
		"clientConnection":     map[string]any{"kubeconfig": kubeconfig, "qps": 200, "burst": 400},
	})
	file := filepath.Join(dir, "scheduler.json")
	return "--config=" + file, errors.Join(err, os.WriteFile(file, data, 0o600))
}

// loseEverything stops the controllers first, so that no pod is replaced before the last one has gone.
func (d *drill) loseEverything(ctx context.Context) error {
	d.lab.ControllerManager.Kill()
	d.lab.Scheduler.Kill()
	errs := []error{d.client.DeleteAllOf(ctx, &corev1.Node{})}
	var kept []client.Object
	for name := range leaders {
		kept = append(kept, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}})
	}
	for _, role := range []string{"system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"} {
		kept = append(kept, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "bootstrap-"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: bootstrappers}},
		})
	}
	for _, object := range kept {
		errs = append(errs, d.client.Create(ctx, object))
	}
	return errors.Join(errs...)
}

// restartControlPlane makes both components win their Leases through admission.
func (d *drill) restartControlPlane(schedulerFlag string) error {
	const elect = "--leader-elect=true"
	// Nothing uses the certificates that it signs, so any key will do.
	return errors.Join(d.lab.StartScheduler(schedulerFlag, elect),
		d.lab.StartControllerManager(elect, "--cluster-signing-cert-file=server.crt", "--cluster-signing-key-file=server.key"))
}
