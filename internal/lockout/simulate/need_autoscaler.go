package simulate

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/narthex-dev/narthex/internal/lockout/model"
)

// inferAutoscaler makes a workload that needs a new machine wait for each autoscaler, and for the custom resources
// with which that autoscaler may ask for one.
func inferAutoscaler(g *Graph, n *Node) (needs []Need) {
	for _, autoscaler := range g.autoscalers {
		if autoscaler == n.Workload || g.loss.fitsSurvivingNode(n.Workload) {
			continue
		}
		reason := autoscaler.String() + " may delete Nodes, as an autoscaler does"
		needs = append(needs, Need{what: "a node created for it", anyOf: []*Node{g.workloadNode(autoscaler)}, uncertain: true, reason: reason})
		for _, write := range g.autoscalerWrites(autoscaler) {
			needs = append(needs, Need{Write: write, uncertain: true, reason: reason})
		}
	}
	return needs
}

// autoscalerWrites returns the creation of each custom resource that an autoscaler may create.
func (g *Graph) autoscalerWrites(autoscaler *model.Workload) (writes []*Write) {
	for _, rule := range g.permissions.UnrestrictedRules(autoscaler) {
		for _, group := range rule.APIGroups {
			if !strings.Contains(group, ".") || scheme.Scheme.IsGroupRegistered(group) {
				continue
			}
			for _, resource := range rule.Resources {
				if !strings.ContainsAny(resource, "/*") && model.RuleAllows(rule, "create", group, resource) {
					t := newTarget(schema.GroupVersion{Group: group, Version: g.versionInRules(group)}, resource, "Unknown")
					writes = append(writes, t.write(admission.Create, &unstructured.Unstructured{}, "provisioner",
						"have "+autoscaler.String()+" create "+resource+" to get a node"))
				}
			}
		}
	}
	return writes
}

// versionInRules picks a version of a custom API group that some webhook's rules match.
func (g *Graph) versionInRules(group string) string {
	for _, w := range g.webhooks {
		for _, rule := range w.Rules {
			if slices.Contains(rule.APIGroups, group) && len(rule.APIVersions) > 0 {
				return rule.APIVersions[0]
			}
		}
	}
	return "v1"
}
