package cure

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

// harmlessManagers are the field managers that leave a match condition alone if they did not write it.
var harmlessManagers = []string{"kubectl", "helm", "narthex"}

// rewriters names the controllers that may overwrite a webhook configuration, and so remove its seals.
func rewriters(c *model.Cluster, g *simulate.Graph, ref model.Ref) (names []string) {
	configuration := c.Webhooks[ref][0].Configuration
	for _, owner := range configuration.Owners {
		names = append(names, "the controller of its owner, "+owner.Kind+" "+owner.Name)
	}
	for _, entry := range configuration.ManagedFields {
		if entry.Manager == "narthex" {
			return nil // Narthex keeps the seals on its own configurations
		}
		harmless := slices.ContainsFunc(harmlessManagers, func(prefix string) bool { return strings.HasPrefix(entry.Manager, prefix) })
		if entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:rules"`)) && !harmless {
			names = append(names, "the field manager "+strconv.Quote(entry.Manager))
		}
	}
	var servers []*model.Workload
	for _, hook := range c.Webhooks[ref] {
		servers = append(servers, g.ServersOf(hook)...)
	}
	permissions, resource := c.Permissions(), strings.ToLower(ref.Kind)+"s"
	for _, w := range model.Sorted(c.Workloads) {
		// Many workloads may update every configuration, only to fill in CA bundles. So a rule counts only if it names
		// this configuration, or if the workload serves it.
		if slices.ContainsFunc(permissions.Rules(w), func(rule rbacv1.PolicyRule) bool {
			specific := slices.Contains(rule.ResourceNames, ref.Name) || len(rule.ResourceNames) == 0 && slices.Contains(servers, w)
			return specific && (model.RuleAllows(rule, "update", admissionv1.GroupName, resource) ||
				model.RuleAllows(rule, "patch", admissionv1.GroupName, resource))
		}) {
			names = append(names, w.String())
		}
	}
	return names
}
