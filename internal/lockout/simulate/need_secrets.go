package simulate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// secretNeeds returns what it takes to create the Secrets that w mounts and the input lacks. A Secret survives the loss
// of nodes, so these needs count only in a first install or a restore.
func (g *Graph) secretNeeds(w *model.Workload) (needs []Need) {
	for _, v := range w.Template.Spec.Volumes {
		if v.Secret == nil || ptr.Deref(v.Secret.Optional, false) {
			continue
		}
		name := v.Secret.SecretName
		if g.cluster.Object("", model.Ref{Kind: "Secret", Namespace: w.Namespace, Name: name}) != nil {
			continue
		}
		secret := &corev1.Secret{ObjectMeta: objectMeta(w.Namespace, name)}
		needs = append(needs, Need{
			Write: secretTarget.write(admission.Create, secret, "issuer", "have its Secret "+name+" created"), installOnly: true,
		})
		if issuers := g.issuersOf(w, name); len(issuers) > 0 {
			needs = append(needs, Need{what: "its Secret " + name + " issued", anyOf: issuers, installOnly: true})
		}
	}
	return needs
}

// issuersOf returns the other workloads that may create Secrets, and that watch a custom resource which asks for this one.
func (g *Graph) issuersOf(consumer *model.Workload, secret string) (issuers []*Node) {
	for _, group := range groupsRequesting(g.cluster, consumer.Namespace, secret) {
		for _, w := range g.workloads {
			if w.Restarts() && w != consumer &&
				g.permissions.AllowsExplicitly(w, "watch", group, "") && g.permissions.Allows(w, "create", "", "secrets") {
				issuers = append(issuers, g.workloadNode(w))
			}
		}
	}
	return issuers
}

// groupsRequesting lists the API groups of the custom resources that ask for a Secret.
func groupsRequesting(c *model.Cluster, namespace, secret string) (groups []string) {
	for kind, objects := range c.Objects {
		if scheme.Scheme.IsGroupRegistered(kind.Group) {
			continue
		}
		for _, o := range objects {
			if o.Namespace == namespace && o.SecretName == secret {
				groups = append(groups, kind.Group)
			}
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}
