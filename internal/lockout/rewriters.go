package lockout

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

// keepers are the field managers that leave alone a condition that they did not write.
var keepers = []string{"kubectl", "helm", "narthex"}

// rewriters names what may put a webhook configuration back as it was.
func (g *graph) rewriters(ref Ref) (names []string) {
	configuration := g.cluster.webhooks[ref][0].configuration
	for _, owner := range configuration.meta.OwnerReferences {
		names = append(names, "the controller of its owner, "+owner.Kind+" "+owner.Name)
	}
	for _, entry := range configuration.meta.ManagedFields {
		if entry.Manager == "narthex" {
			return nil // its own controller keeps seals
		}
		keeps := slices.ContainsFunc(keepers, func(keeper string) bool { return strings.HasPrefix(entry.Manager, keeper) })
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:rules"`)) && !keeps {
			names = append(names, "the field manager "+strconv.Quote(entry.Manager))
		}
	}
	serving := map[*workload]bool{}
	for _, gate := range g.gates {
		for _, p := range gate.backend.servers {
			serving[p.workload] = serving[p.workload] || gate.configuration == configuration
		}
	}
	for _, w := range g.workloads {
		// Many may write every configuration only to fill in a CA bundle.
		if slices.ContainsFunc(g.rights.all(w), func(rule rbacv1.PolicyRule) bool {
			aimed := slices.Contains(rule.ResourceNames, ref.Name) || serving[w] && len(rule.ResourceNames) == 0
			return aimed && (covers(rule.Verbs, "update") || covers(rule.Verbs, "patch")) &&
				covers(rule.APIGroups, admissionv1.GroupName) && covers(rule.Resources, strings.ToLower(ref.Kind)+"s")
		}) {
			names = append(names, w.String())
		}
	}
	return names
}
