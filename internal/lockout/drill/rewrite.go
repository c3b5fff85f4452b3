package drill

import (
	"encoding/base64"
	"net/http"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

// fakeService is an ExternalName Service that points at loopback, since an APIService cannot have a URL.
const fakeService = "narthex-drill"

func (b *fakeBackends) clientConfig(handler http.HandlerFunc) map[string]any {
	return map[string]any{"url": b.route(handler), "caBundle": base64.StdEncoding.EncodeToString(b.caBundle)}
}

// rewrite points every address in an object at the fake backends. It reports false for
// an object that must be left out.
func (b *fakeBackends) rewrite(o *unstructured.Unstructured) bool {
	spec, _ := o.Object["spec"].(map[string]any)
	switch o.GetKind() {
	case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		webhooks, _ := o.Object["webhooks"].([]any)
		for _, each := range webhooks {
			if webhook, ok := each.(map[string]any); ok {
				name, _ := webhook["name"].(string)
				backend := b.prerequisites.Backends[model.Ref{Kind: o.GetKind(), Name: o.GetName()}][name]
				webhook["clientConfig"] = b.clientConfig(b.webhook(name, backend, webhook["failurePolicy"] == "Ignore"))
			}
		}
	case "CustomResourceDefinition":
		conversion, _ := spec["conversion"].(map[string]any)
		if webhook, ok := conversion["webhook"].(map[string]any); ok {
			webhook["clientConfig"] = b.clientConfig(b.converter(b.backendAt(webhook, "clientConfig", "service")))
		}
	case "APIService":
		group, _ := spec["group"].(string)
		version, _ := spec["version"].(string)
		if spec["service"] == nil || scheme.Scheme.IsGroupRegistered(group) {
			return false
		}
		// The API server refuses any other name, so no two routes collide.
		if o.GetName() == version+"."+group && len(validation.IsDNS1123Subdomain(group))+len(validation.IsDNS1035Label(version)) == 0 {
			b.aggregate(group+"/"+version, b.backendAt(spec, "service"))
		}
		delete(spec, "caBundle")
		spec["insecureSkipTLSVerify"] = true
		spec["service"] = map[string]any{"namespace": metav1.NamespaceSystem, "name": fakeService, "port": int64(b.address.Port())}
	}
	return true
}

// backendAt returns the backend for the Service reference at a path. If there is none, the backend always answers.
func (b *fakeBackends) backendAt(parent map[string]any, path ...string) simulate.Backend {
	reference, _, _ := unstructured.NestedMap(parent, path...)
	var address admissionv1.ServiceReference
	if runtime.DefaultUnstructuredConverter.FromUnstructured(reference, &address) != nil || address.Name == "" {
		return simulate.Backend{}
	}
	return simulate.Backend{Port: new(b.cluster.ServicePort(address))}
}
