// Package proxy is the tenant-proxy role. To a tenant's API server it is the kubelet of every node: it serves logs, exec,
// attach and port-forward through the host's API server. It reads no Secret, and does not depend on a running syncer.
package proxy

import (
	"cmp"
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// maxStreams is for each tenant, on each replica.
	maxStreams = 100
	// maxCachedCAs bounds the cache of parsed CAs.
	maxCachedCAs = 4096
)

// defaultClientName is the one that kubeadm and Kamaji use.
const defaultClientName = "kube-apiserver-kubelet-client"

// routes maps each kubelet path to the host's pod subresource, and its query parameters to their names on the host.
var routes = map[string]struct {
	subresource string
	parameters  map[string]string
}{
	"containerLogs": {"log", map[string]string{
		"follow": "follow", "previous": "previous", "timestamps": "timestamps", "sinceSeconds": "sinceSeconds", "sinceTime": "sinceTime",
		"tailLines": "tailLines", "limitBytes": "limitBytes", "stream": "stream",
	}},
	"exec":        {"exec", map[string]string{"command": "command", "input": "stdin", "output": "stdout", "error": "stderr", "tty": "tty"}},
	"attach":      {"attach", map[string]string{"input": "stdin", "output": "stdout", "error": "stderr", "tty": "tty"}},
	"portForward": {"portforward", map[string]string{"port": "ports"}},
}

// Proxy is an http.Handler for a TLS server that asks for client certificates.
type Proxy struct {
	tenants, pods client.Reader
	host          *url.URL
	transport     http.RoundTripper

	mu      sync.Mutex
	streams map[string]int
	// roots has the parsed form of each CA that has been seen.
	roots *lru.Cache
}

// New returns a Proxy. pods must not read from a cache.
func New(host *rest.Config, tenants, pods client.Reader) (p *Proxy, err error) {
	host = rest.CopyConfig(host)
	host.NextProtos = []string{"http/1.1"} // upgrades need it
	p = &Proxy{tenants: tenants, pods: pods, streams: map[string]int{}, roots: lru.New(maxCachedCAs)}
	if p.host, _, err = rest.DefaultServerUrlFor(host); err != nil {
		return nil, err
	}
	if p.transport, err = rest.TransportFor(host); err != nil {
		return nil, err
	}
	return p, nil
}

// identify returns the tenant whose API server has this certificate, or nil. It goes by the
// issuing CA, which the operator configured, because a tenant can put any name in a certificate.
func (p *Proxy) identify(ctx context.Context, chain []*x509.Certificate) (found *v1alpha1.Tenant) {
	var tenants v1alpha1.TenantList
	if len(chain) == 0 || p.tenants.List(ctx, &tenants, client.UnsafeDisableDeepCopy) != nil {
		return nil
	}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	for i, t := range tenants.Items {
		options.Roots = p.certPool(t.Spec.Network.KubeletClientCA)
		if _, err := chain[0].Verify(options); err == nil && t.DeletionTimestamp == nil {
			if found != nil {
				return nil // two tenants share this CA, so it identifies neither
			}
			found = &tenants.Items[i]
		}
	}
	if found == nil || !isAPIServer(chain[0].Subject, found) {
		return nil
	}
	return found
}

// isAPIServer refuses the tenant's ordinary users, whose certificates may come from the same CA. They would bypass its RBAC.
func isAPIServer(subject pkix.Name, tenant *v1alpha1.Tenant) bool {
	return subject.CommonName == cmp.Or(tenant.Spec.Network.KubeletClientName, defaultClientName) ||
		slices.Contains(subject.Organization, "system:masters")
}

// certPool never returns nil, which would mean the system's roots.
func (p *Proxy) certPool(pem string) *x509.CertPool {
	if known, found := p.roots.Get(pem); found {
		return known.(*x509.CertPool)
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(pem))
	p.roots.Add(pem, pool)
	return pool
}

// countStreams adds change to the number of streams that a tenant has open, and returns the new number.
func (p *Proxy) countStreams(tenant string, change int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	open := p.streams[tenant] + change
	if p.streams[tenant] = open; open == 0 {
		delete(p.streams, tenant)
	}
	return open
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	tenant := p.identify(r.Context(), r.TLS.PeerCertificates)
	if tenant == nil {
		http.Error(w, "the client's certificate is not that of a tenant's API server", http.StatusUnauthorized)
		return
	}
	target := p.target(r, tenant)
	if target == nil {
		http.Error(w, "there is no such pod, container or path", http.StatusNotFound)
		return
	}
	defer p.countStreams(tenant.Name, -1)
	if p.countStreams(tenant.Name, 1) > maxStreams {
		http.Error(w, "the cluster has too many streams open", http.StatusTooManyRequests)
		return
	}
	(&httputil.ReverseProxy{
		Transport: p.transport, FlushInterval: -1, ErrorLog: log.New(io.Discard, "", 0), ModifyResponse: hideHostDetails,
		Rewrite: func(pr *httputil.ProxyRequest) {
			pr.Out.URL, pr.Out.Host = target, ""
			for name := range pr.Out.Header {
				if name != "Connection" && name != "Upgrade" && name != "X-Stream-Protocol-Version" &&
					!strings.HasPrefix(name, "Sec-Websocket-") {
					pr.Out.Header.Del(name)
				}
			}
		},
	}).ServeHTTP(w, r)
}

// target builds the host's URL from validated parts, or returns nil. A tenant can send any path through nodes/proxy.
func (p *Proxy) target(r *http.Request, tenant *v1alpha1.Tenant) *url.URL {
	parts := strings.Split(strings.TrimPrefix(r.URL.Path, "/"), "/")
	route, known := routes[parts[0]]
	isPortForward, length := route.subresource == "portforward", 4 // the route, namespace, pod and container
	if isPortForward {
		length--
	}
	if !known || len(parts) != length || r.Method != http.MethodGet && r.Method != http.MethodPost {
		return nil
	}
	if len(validation.IsDNS1123Label(parts[1]))+len(validation.IsDNS1123Subdomain(parts[2])) > 0 {
		return nil
	}
	pod := &corev1.Pod{}
	if p.pods.Get(r.Context(), client.ObjectKey{Namespace: translate.HostNamespace(tenant, parts[1]), Name: parts[2]}, pod) != nil ||
		!translate.Owns(tenant, pod) {
		return nil
	}
	query, requested := url.Values{}, r.URL.Query()
	if !isPortForward {
		query.Set("container", parts[3])
		if !translate.RecordOf(pod).Shows(parts[3]) {
			return nil
		}
	}
	for name, onHost := range route.parameters {
		if requested.Has(name) {
			query[onHost] = requested[name]
		}
	}
	target := p.host.JoinPath("api", "v1", "namespaces", pod.Namespace, "pods", pod.Name, route.subresource)
	target.Path, target.RawQuery = "/"+strings.TrimPrefix(target.Path, "/"), query.Encode()
	return target
}

// hideHostDetails removes the headers and error messages that would tell a tenant about the host.
func hideHostDetails(response *http.Response) error {
	for _, name := range []string{"Audit-Id", "Warning", "X-Kubernetes-Pf-Flowschema-Uid", "X-Kubernetes-Pf-Prioritylevel-Uid"} {
		response.Header.Del(name)
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return nil
	}
	const message = "the container is not running, or its node cannot be reached"
	body := response.Body
	response.Body = io.NopCloser(strings.NewReader(message))
	response.ContentLength = int64(len(message))
	response.Header = http.Header{"Content-Type": {"text/plain"}}
	return body.Close()
}
