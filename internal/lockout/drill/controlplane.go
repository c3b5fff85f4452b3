package drill

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

var (
	controllerManager = model.Ref{Name: "the controller manager"}
	scheduler         = model.Ref{Name: "the scheduler"}
	newNode           = model.Ref{Name: "a new node"}

	leaders = map[string]model.Ref{binaries.ControllerManager: controllerManager, binaries.Scheduler: scheduler}
)

// schedulerConfig makes the scheduler consider only taints. One node then fits every
// pod, and no template needs an edit that would break its seal.
func (d *drill) schedulerConfig(dir string) (flag string, err error) {
	kubeconfig, err := d.lab.AddUser("system:" + binaries.Scheduler)
	if err != nil {
		return "", err
	}
	const plugins = `{"multiPoint": {"disabled": [{"name": "*"}],
		"enabled": [{"name": "PrioritySort"}, {"name": "SchedulingGates"}, {"name": "TaintToleration"}, {"name": "DefaultBinder"}]}}`
	var profiles []map[string]any
	for name := range d.fixture.schedulers {
		profiles = append(profiles, map[string]any{"schedulerName": name, "plugins": json.RawMessage(plugins)})
	}
	data, err := json.Marshal(map[string]any{
		"apiVersion":           "kubescheduler.config.k8s.io/v1",
		"kind":                 "KubeSchedulerConfiguration",
		"profiles":             profiles,
		"podMaxBackoffSeconds": 2,
		"clientConnection":     map[string]any{"kubeconfig": kubeconfig, "qps": 200, "burst": 400},
	})
	if err != nil {
		return "", err
	}
	file := filepath.Join(dir, "scheduler.json")
	return "--config=" + file, os.WriteFile(file, data, 0o600)
}

// loseEveryNode stops the controllers first, so that no pod is replaced before the last one has gone.
func (d *drill) loseEveryNode(ctx context.Context) error {
	d.lab.ControllerManager.Kill()
	d.lab.Scheduler.Kill()
	if err := d.client.DeleteAllOf(ctx, &corev1.Node{}); err != nil {
		return err
	}
	// A real cluster has these already: its leaders' Leases, and the permissions that a joining node needs.
	var existing []client.Object
	for name := range leaders {
		existing = append(existing, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: name}})
	}
	for _, role := range []string{"system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"} {
		existing = append(existing, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "bootstrap-"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.GroupKind, Name: simulate.BootstrapGroup}},
		})
	}
	for _, object := range existing {
		if err := d.client.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// restartControlPlane turns leader election on, so that both components must get their Leases past admission.
func (d *drill) restartControlPlane(schedulerFlag string) error {
	const elect = "--leader-elect=true"
	if err := d.lab.StartScheduler(schedulerFlag, elect); err != nil {
		return err
	}
	// Nothing uses the certificates that it signs, so any key will do.
	return d.lab.StartControllerManager(elect, "--cluster-signing-cert-file=server.crt", "--cluster-signing-key-file=server.key")
}
