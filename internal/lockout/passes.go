package lockout

import (
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"github.com/narthex-dev/narthex/internal/seal"
)

// passesFor lets w be given exactly its new template, and lets its controller
// record that revision, while the webhooks that watch workloads are down.
func (g *graph) passesFor(w *workload) (passes []ConditionChange) {
	exact, err := seal.TemplateIs(w.template)
	if err != nil {
		return nil // then its seal could not be made either
	}
	version := w.kind.WithVersion("v1").GroupVersion()
	history := targetOf(appsv1.SchemeGroupVersion, "controllerrevisions", "ControllerRevision")
	keeper := g.cluster.sealable(w).Creator()
	if w.Kind == "Deployment" {
		history = targetOf(appsv1.SchemeGroupVersion, "replicasets", "ReplicaSet")
		keeper = controller("deployment-controller")
	}
	// The name of a new revision is in the object; the request may have none yet.
	ofWorkload := fmt.Sprintf(`object.metadata.?name.orValue("").startsWith(%q)`, w.Name+"-")
	for _, pass := range []struct {
		target
		operation  admission.Operation
		conditions []string
	}{
		{targetOf(version, strings.ToLower(w.Kind)+"s", w.Kind), admission.Update, append([]string{isNamed(w.Name)}, exact...)},
		{history, admission.Create, []string{byUser(keeper), ofWorkload}},
		{history, admission.Update, []string{byUser(keeper), ofWorkload}},
	} {
		request := seal.Request{
			Operations: []string{string(pass.operation)},
			Group:      pass.resource.Group,
			Resource:   pass.resource.Resource,
			Namespace:  w.Namespace,
		}
		condition := seal.Owner("pass for " + w.String()).Condition(request.Skip(pass.conditions...))
		sample := pass.write(pass.operation, &metav1.PartialObjectMetadata{ObjectMeta: named(w.Namespace, w.Name)}, keeper, "")
		// Going by rules and namespaces alone errs toward a pass that is not needed.
		for _, h := range newMatcher(g.namespaces, g.gates).candidatesFor(sample) {
			if !h.configuration.fromFile {
				passes = append(passes, ConditionChange{
					Configuration: h.configuration.Subject, Webhook: h.Name, Add: []admissionv1.MatchCondition{condition},
				})
			}
		}
	}
	return passes
}
