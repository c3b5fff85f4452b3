package drill

import (
	"encoding/base64"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/narthex-dev/narthex/internal/lockout"
)

// standInService is an ExternalName for loopback, since an APIService takes no URL.
const standInService = "narthex-drill"

func (s *standIns) clientConfig(handler http.HandlerFunc) map[string]any {
	return map[string]any{"url": s.route(handler), "caBundle": base64.StdEncoding.EncodeToString(s.bundle)}
}

// rewrite points every address in an object at the stand-ins. It reports false for
// an object that must be left out.
func (s *standIns) rewrite(o *unstructured.Unstructured) bool {
	spec, _ := o.Object["spec"].(map[string]any)
	switch o.GetKind() {
	case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		webhooks, _ := o.Object["webhooks"].([]any)
		for _, each := range webhooks {
			if webhook, ok := each.(map[string]any); ok {
				name, _ := webhook["name"].(string)
				backend := s.prerequisites.Backends[lockout.Ref{Kind: o.GetKind(), Name: o.GetName()}][name]
				webhook["clientConfig"] = s.clientConfig(s.webhook(name, backend, webhook["failurePolicy"] == "Ignore"))
			}
		}
	case "CustomResourceDefinition":
		conversion, _ := spec["conversion"].(map[string]any)
		if webhook, ok := conversion["webhook"].(map[string]any); ok {
			webhook["clientConfig"] = s.clientConfig(s.converter(backendAt(webhook, "clientConfig", "service")))
		}
	case "APIService":
		group, _ := spec["group"].(string)
		version, _ := spec["version"].(string)
		if spec["service"] == nil || scheme.Scheme.IsGroupRegistered(group) {
			return false
		}
		// The API server refuses any other name, so no two routes collide.
		if o.GetName() == version+"."+group && len(validation.IsDNS1123Subdomain(group))+len(validation.IsDNS1035Label(version)) == 0 {
			s.aggregate(group+"/"+version, backendAt(spec, "service"))
		}
		delete(spec, "caBundle")
		spec["insecureSkipTLSVerify"] = true
		spec["service"] = map[string]any{"namespace": metav1.NamespaceSystem, "name": standInService, "port": int64(s.address.Port())}
	}
	return true
}

func backendAt(parent map[string]any, path ...string) lockout.Backend {
	namespace, _, _ := unstructured.NestedString(parent, append(path, "namespace")...)
	name, found, _ := unstructured.NestedString(parent, append(path, "name")...)
	if !found {
		return lockout.Backend{}
	}
	return lockout.Backend{Service: &lockout.Ref{Kind: "Service", Namespace: namespace, Name: name}}
}
