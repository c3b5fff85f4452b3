package lockout

import (
	"net/url"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/utils/ptr"
)

func (w *webhook) subject() Subject { return Subject{Ref{Kind: "webhook", Name: w.Name}, w.Place} }

// expiry returns when the last certificate in the webhook's CA bundle expires.
func (w *webhook) expiry() (last time.Time, known bool) {
	certificates, _ := certutil.ParseCertsPEM(w.ClientConfig.CABundle)
	for _, certificate := range certificates {
		if certificate.NotAfter.After(last) {
			last = certificate.NotAfter
		}
	}
	return last, len(certificates) > 0
}

// backendOf returns the part that must be up for w to answer.
func (g *graph) backendOf(w *webhook) *part {
	own := func() *part {
		// Two configurations may each have a webhook of this name.
		p := &part{Subject: w.subject()}
		g.parts = append(g.parts, p)
		return p
	}
	if expiry, known := w.expiry(); known && expiry.Before(g.now) {
		p := own()
		p.broken = "its CA bundle expired on " + expiry.UTC().Format(time.DateOnly)
		return p
	}
	if g.vouched.holds(w.subject().String(), StaysUp) {
		return own()
	}
	if w.ClientConfig.Service != nil {
		return g.reach(*w.ClientConfig.Service)
	}
	address, err := url.Parse(*w.ClientConfig.URL)
	if err == nil {
		if names := strings.Split(address.Hostname(), "."); len(names) >= 3 && names[2] == "svc" {
			return g.reach(admissionv1.ServiceReference{Name: names[0], Namespace: names[1]})
		}
	}
	p := own()
	p.doubt = "it is called by URL, and nothing shows whether that address depends on this cluster"
	return p
}

// reach returns the part for a Service that the API server calls.
func (g *graph) reach(ref admissionv1.ServiceReference) *part {
	if ref.Namespace == metav1.NamespaceDefault && ref.Name == "kubernetes" {
		// The API server calls itself, usually to reach an aggregated API.
		for _, e := range inOrder(g.cluster.extensions) {
			if e.version != "" && e.service != nil && e.service.Name != ref.Name &&
				strings.HasPrefix(ptr.Deref(ref.Path, "")+"/", "/apis/"+e.group+"/"+e.version+"/") {
				return g.reach(*e.service)
			}
		}
		return g.essential("the API server")
	}
	p, made := g.servicePart(Ref{Kind: "Service", Namespace: ref.Namespace, Name: ref.Name})
	if made && !p.survives {
		p.needEach("Service routing", g.routing)
		p.needEach("the API server's tunnel to the nodes", g.tunnels)
	}
	return p
}

func (g *graph) servicePart(ref Ref) (p *part, made bool) {
	s := g.cluster.services[ref]
	if s == nil {
		s = &service{object: object{Subject: Subject{Ref: ref}}}
	}
	if p, made = g.part(s.Subject); !made {
		return p, false
	}
	idle := false
	for _, w := range g.byNamespace[ref.Namespace] {
		if selects(s.spec.Selector, w.template.Labels) && w.restarts() {
			p.servers = append(p.servers, g.workloadPart(w))
		} else if selects(s.spec.Selector, w.template.Labels) {
			idle = true
		}
	}
	switch {
	case g.vouched.holds(ref.String(), StaysUp) || g.loss.leaves(ref.Namespace, s.spec.Selector):
		p.survives = true
	case g.cluster.services[ref] == nil:
		p.broken = "it does not exist"
	case s.spec.Type == corev1.ServiceTypeExternalName || len(s.spec.Selector) == 0:
		p.doubt = "it selects no pods, and nothing shows whether its addresses depend on this cluster"
	case len(p.servers) > 0:
		p.needs = append(p.needs, need{why: "a ready pod", anyOf: p.servers})
		p.needWrites(s.writes()...)
	case idle:
		p.broken = "its workload is not meant to have running pods"
	default:
		g.judgeByPods(p, s)
	}
	return p, true
}

// judgeByPods is for a Service that selects no workload's template.
func (g *graph) judgeByPods(p *part, s *service) {
	p.broken = "no workload makes the pods that it selects"
	for _, pod := range inOrder(g.cluster.pods) {
		if pod.Namespace != s.Namespace || !selects(s.spec.Selector, pod.meta.Labels) {
			continue
		}
		if owner := metav1.GetControllerOfNoCopy(&pod.meta); owner != nil {
			p.broken = ""
			p.doubt = "its pods belong to a " + owner.Kind + ", and nothing shows what that needs in order to make them"
			return
		}
		p.broken = "its pod has no controller to replace it"
	}
}

// backs reports whether p is behind some webhook's Service.
func (g *graph) backs(p *part) bool {
	return slices.ContainsFunc(g.gates, func(gate *gate) bool { return slices.Contains(gate.backend.servers, p) })
}
