package admission

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/kube/kinds"
	"github.com/narthex-dev/narthex/internal/policy/compile"
)

// newManager watches single objects by name, which lets RBAC grant only those.
func newManager(config *rest.Config, o Options) (manager.Manager, error) {
	only := func(namespace, name string) cache.ByObject {
		selected := cache.ByObject{Field: fields.OneTermEqualSelector("metadata.name", name)}
		if namespace != "" {
			selected.Namespaces = map[string]cache.Config{namespace: {}}
		}
		return selected
	}
	lock, err := newLeaseLock(config, o)
	if err != nil {
		return nil, err
	}
	mgr, err := manager.New(config, manager.Options{
		Scheme:         kinds.Scheme(),
		MapperProvider: crds.NewMapper,
		Cache: cache.Options{
			NewInformer:      crds.NewInformer,
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Secret{}:                                only(o.SecretNamespace, certs.SecretName),
				&appsv1.Deployment{}:                            only(o.Namespace, o.Service),
				&corev1.ServiceAccount{}:                        only(o.Namespace, o.Service),
				&corev1.LimitRange{}:                            {Namespaces: map[string]cache.Config{o.Namespace: {}}},
				&admissionv1.MutatingWebhookConfiguration{}:     only("", registration.Name),
				&admissionv1.ValidatingWebhookConfiguration{}:   only("", registration.Name),
				&admissionv1.ValidatingAdmissionPolicy{}:        only("", compile.Name),
				&admissionv1.ValidatingAdmissionPolicyBinding{}: only("", compile.Name),
			},
		},
		Client:                              client.Options{FieldOwner: "narthex"},
		Metrics:                             metricsserver.Options{BindAddress: o.MetricsAddress},
		HealthProbeBindAddress:              o.HealthAddress,
		LeaderElection:                      true,
		LeaderElectionResourceLockInterface: lock,
		LeaderElectionID:                    o.Service,
		LeaderElectionReleaseOnCancel:       true,
	})
	if err != nil {
		return nil, err
	}
	lock.LockConfig.EventRecorder = mgr.GetEventRecorderFor(lock.Identity())
	return mgr, nil
}
