package lockout

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/kubernetes/scheme"
)

// infrastructure is the workloads that others need without saying so.
type infrastructure struct {
	// A chained plugin runs on the pod network that a main one provides.
	networks, chainedNetworks []*part
	routing, tunnels          []*part
	provisioners              []*workload
	dns                       *part
}

var notReady = corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}

func (g *graph) findInfrastructure() {
	for _, w := range g.workloads {
		switch {
		case !w.restarts():
		case w.installsCNI() && w.template.Spec.HostNetwork:
			g.networks = append(g.networks, g.workloadPart(w))
		case w.installsCNI():
			g.chainedNetworks = append(g.chainedNetworks, g.workloadPart(w))
		case w.Kind == "DaemonSet" && w.isComponent("kube-proxy"):
			g.routing = append(g.routing, g.workloadPart(w))
		case w.isComponent("konnectivity-agent") || w.mentions("--proxy-server-host"):
			g.tunnels = append(g.tunnels, g.workloadPart(w))
		case g.rights.uses(w, "delete", "", "nodes"):
			g.provisioners = append(g.provisioners, w)
		}
	}
	for _, s := range inOrder(g.cluster.services) {
		if s.Namespace == kubeSystem && (s.Name == "kube-dns" || s.meta.Labels["k8s-app"] == "kube-dns") && g.dns == nil {
			g.dns, _ = g.servicePart(s.Ref)
		}
	}
}

// describeWorkload gives p its needs. Those that are only guesses are looked for
// in the workloads that something waits for, where a wrong guess would matter.
func (g *graph) describeWorkload(p *part, awaited bool) {
	w := p.workload
	p.needEach("its pod created", []*part{g.controllers})
	if w.template.Spec.NodeName == "" {
		p.needEach("its pod scheduled", []*part{g.scheduler})
	}
	if !g.loss.canMove(w) {
		p.needEach("a node to run on", []*part{g.nodes})
		g.needNetwork(p)
	}
	if !awaited {
		return
	}
	p.needWrites(g.cluster.writesOf(w)...)
	for _, a := range g.vouched.claims(w.String(), Needs) {
		p.needEach("another workload (as assumed)", []*part{g.assumedPart(a)})
	}
	if g.backs(p) {
		g.needSecrets(p)
		if !g.vouched.holds(w.String(), NeedsNothingElse) {
			g.guessNeeds(p)
		}
	}
}

func (g *graph) needNetwork(p *part) {
	spec := &p.workload.template.Spec
	if slices.Contains(g.networks, p) || slices.Contains(g.routing, p) || spec.HostNetwork && tolerates(spec, notReady) {
		return
	}
	// Until then the node is not ready, so even a pod on the host's network waits.
	p.needEach("the pod network", g.networks)
	if !spec.HostNetwork && !slices.Contains(g.chainedNetworks, p) {
		p.needEach("every plugin of the pod network", g.chainedNetworks)
	}
}

func (g *graph) assumedPart(a Assumption) *part {
	for _, w := range g.workloads {
		if w.String() == a.Other && w.restarts() {
			return g.workloadPart(w)
		}
	}
	p, _ := g.part(Subject{Ref{Name: a.Other}, a.Place})
	p.broken = "an assumption says that it is needed, but no such workload runs"
	return p
}

// guessNeeds adds what a webhook's server may need before it answers.
func (g *graph) guessNeeds(p *part) {
	w, spec := p.workload, &p.workload.template.Spec
	usesClusterDNS := spec.DNSPolicy == corev1.DNSClusterFirstWithHostNet ||
		!spec.HostNetwork && (spec.DNSPolicy == "" || spec.DNSPolicy == corev1.DNSClusterFirst)
	if g.dns != nil && usesClusterDNS && !slices.Contains(g.dns.servers, p) {
		p.needs = append(p.needs, need{why: "cluster DNS", anyOf: []*part{g.dns}, maybe: !w.mentions(".svc")})
	}
	for _, e := range inOrder(g.cluster.extensions) {
		if e.service != nil && g.rights.uses(w, "list", e.group, e.plural) {
			if server := g.reach(*e.service); !slices.Contains(server.servers, p) {
				p.needs = append(p.needs, need{why: "the API of " + e.String(), anyOf: []*part{server}, maybe: true})
			}
		}
	}
	for _, provisioner := range g.provisioners {
		if provisioner != w && !g.loss.canMove(w) {
			p.needs = append(p.needs, need{why: "a node made for it", anyOf: []*part{g.workloadPart(provisioner)}, maybe: true})
			for _, request := range g.provisioningWrites(provisioner) {
				p.needs = append(p.needs, need{write: request, maybe: true})
			}
		}
	}
}

// provisioningWrites is the creation of each custom resource that a provisioner may create.
func (g *graph) provisioningWrites(provisioner *workload) (writes []*write) {
	for _, rule := range g.rights.of(provisioner) {
		for _, group := range rule.APIGroups {
			if !covers(rule.Verbs, "create") || !strings.Contains(group, ".") || scheme.Scheme.IsGroupRegistered(group) {
				continue
			}
			for _, resource := range rule.Resources {
				if !strings.ContainsAny(resource, "/*") {
					t := targetOf(schema.GroupVersion{Group: group, Version: g.versionInRules(group)}, resource, "Unknown")
					writes = append(writes, t.write(admission.Create, &unstructured.Unstructured{}, "provisioner",
						"have "+provisioner.String()+" create "+resource+" to get a node"))
				}
			}
		}
	}
	return writes
}

// versionInRules picks a version of a custom group that some webhook would see.
func (g *graph) versionInRules(group string) string {
	for _, gate := range g.gates {
		for _, rule := range gate.Rules {
			if slices.Contains(rule.APIGroups, group) && len(rule.APIVersions) > 0 {
				return rule.APIVersions[0]
			}
		}
	}
	return "v1"
}

// needSecrets adds what a mounted Secret takes to make. It outlives a node, but not a cluster.
func (g *graph) needSecrets(p *part) {
	for _, name := range p.workload.secrets() {
		if given := g.cluster.objects[schema.GroupKind{Kind: "Secret"}][Ref{"Secret", p.Namespace, name}]; given != nil {
			continue
		}
		secret := &corev1.Secret{ObjectMeta: named(p.Namespace, name)}
		p.needs = append(p.needs, need{
			write: secretTarget.write(admission.Create, secret, "issuer", "have its Secret "+name+" created"), freshOnly: true,
		})
		var issuers []*part
		for _, group := range g.groupsAskingFor(p.Namespace, name) {
			for _, w := range g.workloads {
				if w.restarts() && w != p.workload && g.rights.uses(w, "watch", group, "") && g.rights.may(w, "create", "", "secrets") {
					issuers = append(issuers, g.workloadPart(w))
				}
			}
		}
		if len(issuers) > 0 {
			p.needs = append(p.needs, need{why: "its Secret " + name + " issued", anyOf: issuers, freshOnly: true})
		}
	}
}

func (g *graph) groupsAskingFor(namespace, secret string) (groups []string) {
	for kind, objects := range g.cluster.objects {
		if scheme.Scheme.IsGroupRegistered(kind.Group) {
			continue
		}
		for _, o := range objects {
			if o.Namespace == namespace && o.secretName == secret {
				groups = append(groups, kind.Group)
			}
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
