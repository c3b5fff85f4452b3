package operator

import (
	"log/slog"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/kube/kinds"
)

// FieldOwner is the field manager of everything that Narthex writes.
const FieldOwner = "narthex"

// Env is what the process gives to one role.
type Env struct {
	Install
	Role Role
	// Replica identifies this process. A container that restarts gets a new name.
	Replica string
	// Config acts as the role's service account.
	Config *rest.Config
	Clock  clock.WithTickerAndDelayedExecution
	Log    *slog.Logger

	probes *probes
}

// SetReadyCheck sets the role's readiness probe. Until it is called, the replica is not ready.
func (e Env) SetReadyCheck(check healthz.Checker) { e.probes.set(e.Role, check) }

// NewManager returns a manager that starts all of its controllers at once. A role that needs a leader makes
// one in each term of Lead. Its cache treats a kind whose CRD is missing as empty, and drops managed fields.
func (e Env) NewManager(options cache.Options) (manager.Manager, error) {
	if options.NewInformer == nil {
		options.NewInformer = crds.NewInformer
	}
	if options.DefaultTransform == nil {
		options.DefaultTransform = cache.TransformStripManagedFields()
	}
	return manager.New(e.Config, manager.Options{
		Scheme:         kinds.Scheme(),
		MapperProvider: crds.NewMapper,
		Cache:          options,
		Client:         client.Options{FieldOwner: FieldOwner},
		Logger:         logr.FromSlogHandler(e.Log.Handler()),
		Metrics:        metricsserver.Options{BindAddress: "0"},          // the process serves them
		Controller:     config.Controller{SkipNameValidation: new(true)}, // each term uses the same names
	})
}
