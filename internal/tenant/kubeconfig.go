package tenant

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/syncer"
)

// restConfig takes a few fields out of a kubeconfig and never acts on the rest, so one that
// a tenant wrote can run no command and read no file. Its errors quote nothing from it.
func restConfig(secret *corev1.Secret) (*rest.Config, error) {
	var data []byte
	for _, name := range []string{"config", "value", "admin.conf", "kubeconfig"} {
		if len(secret.Data[name]) > 0 {
			data = secret.Data[name]
		}
	}
	file, err := clientcmd.Load(data)
	if err != nil || file.Contexts[file.CurrentContext] == nil {
		return nil, errors.New("the Secret has no kubeconfig with a current context, under the key kubeconfig, admin.conf, value or config")
	}
	context := file.Contexts[file.CurrentContext]
	cluster, user := file.Clusters[context.Cluster], file.AuthInfos[context.AuthInfo]
	switch {
	case cluster == nil || user == nil:
		return nil, errors.New("the kubeconfig's context lacks its cluster or its user")
	case user.Exec != nil || user.AuthProvider != nil || user.TokenFile != "" || user.ClientCertificate != "" || user.ClientKey != "" ||
		cluster.CertificateAuthority != "" || cluster.ProxyURL != "":
		return nil, errors.New("the kubeconfig must have its credentials inline: no exec, auth-provider, file or proxy-url")
	case !strings.HasPrefix(cluster.Server, "https://") || cluster.InsecureSkipTLSVerify:
		return nil, errors.New("the kubeconfig's server must be https, and verified")
	}
	return &rest.Config{
		Host: cluster.Server, BearerToken: user.Token, UserAgent: "narthex", QPS: -1, WarningHandlerWithContext: rest.NoWarnings{},
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: cluster.TLSServerName,
			CAData:     cluster.CertificateAuthorityData,
			CertData:   user.ClientCertificateData,
			KeyData:    user.ClientKeyData,
		},
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
	}, nil
}

// builtIn spares each tenant a discovery, whose answer would be the tenant's to choose.
func builtIn() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []string{"Pod", "Service", "ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim"} {
		mapper.Add(corev1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeNamespace)
	}
	for _, kind := range []string{"Namespace", "Node", "PersistentVolume"} {
		mapper.Add(corev1.SchemeGroupVersion.WithKind(kind), meta.RESTScopeRoot)
	}
	mapper.Add(coordinationv1.SchemeGroupVersion.WithKind("Lease"), meta.RESTScopeNamespace)
	mapper.Add(storagev1.SchemeGroupVersion.WithKind("StorageClass"), meta.RESTScopeRoot)
	return mapper
}

func connect(config *rest.Config) (clients syncer.Clients, err error) {
	transport, err := rest.TransportFor(config)
	if err != nil {
		return clients, fmt.Errorf("using the kubeconfig: %w", err)
	}
	// A redirect would let a tenant aim Narthex at any address.
	httpClient := &http.Client{
		Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	var errs [3]error
	clients.Typed, errs[0] = kubernetes.NewForConfigAndClient(config, httpClient)
	clients.Metadata, errs[1] = metadata.NewForConfigAndClient(config, httpClient)
	clients.Live, errs[2] = client.New(config, client.Options{HTTPClient: httpClient, Scheme: scheme.Scheme, Mapper: builtIn()})
	return clients, errors.Join(errs[:]...)
}
