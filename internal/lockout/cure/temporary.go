package cure

import (
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
	"github.com/narthex-dev/narthex/internal/seal"
)

// temporaryExemptions lets w be updated to exactly its baked template, and lets its controller record that revision,
// while the webhooks that watch workloads are down.
func temporaryExemptions(c *model.Cluster, g *simulate.Graph, w *model.Workload) (changes []model.ConditionChange) {
	hasTemplate, err := seal.TemplateIs(w.Template)
	if err != nil {
		return nil // then its seal could not be made either
	}
	workloads := schema.GroupVersionResource{Group: w.Group, Version: "v1", Resource: strings.ToLower(w.Kind) + "s"}
	revisions, controller := appsv1.SchemeGroupVersion.WithResource("controllerrevisions"), c.Sealable(w).Creator()
	if w.Kind == "Deployment" {
		revisions.Resource, controller = "replicasets", "system:serviceaccount:kube-system:deployment-controller"
	}
	// This reads the name from the object, since the request for a new revision may have none.
	isRevision := []string{byUser(controller), fmt.Sprintf(`object.metadata.?name.orValue("").startsWith(%q)`, w.Name+"-")}
	for _, write := range []struct {
		operation  admission.Operation
		resource   schema.GroupVersionResource
		conditions []string
	}{
		{admission.Update, workloads, append([]string{isNamed(w.Name)}, hasTemplate...)},
		{admission.Create, revisions, isRevision},
		{admission.Update, revisions, isRevision},
	} {
		request := seal.Request{
			Operations: []string{string(write.operation)}, Group: write.resource.Group, Resource: write.resource.Resource, Namespace: w.Namespace,
		}
		condition := seal.Owner("pass for " + w.String()).Condition(request.Skip(write.conditions...))
		// This may exempt a webhook that would not have been called, which is harmless.
		for _, hook := range g.WebhooksForResource(write.operation, write.resource, w.Namespace) {
			if hook.Configuration.FromCluster() {
				changes = append(changes, model.ConditionChange{
					Configuration: hook.Configuration.Subject, Webhook: hook.Name, Add: []admissionv1.MatchCondition{condition},
				})
			}
		}
	}
	return changes
}
