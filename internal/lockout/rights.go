package lockout

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
)

// rights tells what a workload does by what it may do, so that none is known by name.
type rights map[string][]rbacv1.PolicyRule

// clusterRights indexes the cluster-wide rules by subject.
func (c *Cluster) clusterRights() rights {
	r := rights{}
	for _, binding := range inOrder(c.grants) {
		if binding.namespace != "" {
			continue
		}
		rules := c.rulesOf(binding.role)
		for _, s := range binding.subjects {
			name := s.Name
			if s.Kind == rbacv1.ServiceAccountKind {
				name = "system:serviceaccount:" + s.Namespace + ":" + s.Name
			}
			r[name] = append(r[name], rules...)
		}
	}
	return r
}

func (c *Cluster) rulesOf(ref Ref) []rbacv1.PolicyRule {
	found := c.roles[ref]
	if found == nil && ref.Name == "cluster-admin" {
		all := []string{"*"}
		return []rbacv1.PolicyRule{{APIGroups: all, Resources: all, Verbs: all}}
	}
	if found == nil {
		return nil
	}
	rules := slices.Clone(found.rules)
	for _, aggregate := range found.aggregates {
		selector := parseSelectors(nil, &aggregate).object
		for _, other := range inOrder(c.roles) {
			if other.Namespace == "" && selector.Matches(labels.Set(other.meta.Labels)) {
				rules = append(rules, other.rules...)
			}
		}
	}
	return rules
}

func (r rights) all(w *workload) []rbacv1.PolicyRule {
	account := "system:serviceaccount:" + w.Namespace + ":" + poddefault.ServiceAccount(w.asPod())
	return slices.Concat(r[account], r["system:serviceaccounts:"+w.Namespace], r["system:serviceaccounts"])
}

// of returns the rules of w that are not confined to named objects.
func (r rights) of(w *workload) []rbacv1.PolicyRule {
	return slices.DeleteFunc(r.all(w), func(rule rbacv1.PolicyRule) bool { return len(rule.ResourceNames) > 0 })
}

func covers(list []string, item string) bool {
	return slices.Contains(list, item) || slices.Contains(list, "*")
}

func (r rights) may(w *workload, verb, group, resource string) bool {
	return slices.ContainsFunc(r.of(w), func(rule rbacv1.PolicyRule) bool {
		return covers(rule.Verbs, verb) && covers(rule.APIGroups, group) && covers(rule.Resources, resource)
	})
}

// uses is may for a rule that names the group. A wildcard says nothing about purpose.
func (r rights) uses(w *workload, verb, group, resource string) bool {
	return slices.ContainsFunc(r.of(w), func(rule rbacv1.PolicyRule) bool {
		return covers(rule.Verbs, verb) && slices.Contains(rule.APIGroups, group) &&
			(resource == "" || slices.Contains(rule.Resources, resource))
	})
}
