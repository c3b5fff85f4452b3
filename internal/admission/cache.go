package admission

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/policy/compile"
)

// cacheOptions selects single objects by name, which lets RBAC grant only those.
func cacheOptions(install operator.Install) cache.Options {
	only := func(namespace, name string) cache.ByObject {
		selected := cache.ByObject{Field: fields.OneTermEqualSelector(metav1.ObjectNameField, name)}
		if namespace != "" {
			selected.Namespaces = map[string]cache.Config{namespace: {}}
		}
		return selected
	}
	return cache.Options{ByObject: map[client.Object]cache.ByObject{
		&corev1.Secret{}:                                only(install.SecretNamespace, certs.SecretName),
		&appsv1.Deployment{}:                            only(install.Namespace, install.Name),
		&corev1.ServiceAccount{}:                        only(install.Namespace, install.Name),
		&corev1.LimitRange{}:                            {Namespaces: map[string]cache.Config{install.Namespace: {}}},
		&admissionv1.MutatingWebhookConfiguration{}:     only("", registration.Name),
		&admissionv1.ValidatingWebhookConfiguration{}:   only("", registration.Name),
		&admissionv1.ValidatingAdmissionPolicy{}:        only("", compile.Name),
		&admissionv1.ValidatingAdmissionPolicyBinding{}: only("", compile.Name),
	}}
}
