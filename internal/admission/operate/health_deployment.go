package operate

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/operator/health"
	"github.com/narthex-dev/narthex/internal/seal"
)

func checkDeployment(ctx context.Context, c client.Client, endpoint registration.Endpoint) []health.Check {
	own, err := endpoint.AdmissionDeployment(ctx, c)
	if err != nil {
		return []health.Check{health.Of("replicas", health.Failed, err.Error())}
	}
	if own == nil {
		return []health.Check{
			health.Of("replicas", health.Failed,
				fmt.Sprintf("there is no Deployment %s/%s", endpoint.Service.Namespace, endpoint.Service.Name)),
		}
	}
	return []health.Check{operator.CheckReplicas("replicas", own.Deployment), checkSeal(ctx, c, own)}
}

// checkSeal creates one of Narthex's pods as a dry run. Another webhook may
// change it, and then it would not start while Narthex is down.
func checkSeal(ctx context.Context, c client.Client, own *registration.OwnDeployment) health.Check {
	matches, err := sealMatches(ctx, c, own)
	switch {
	case err != nil:
		return health.Of("restart", health.Warning, "not tested, since a dry run of Narthex's pod failed: "+err.Error())
	case !matches:
		return health.Of("restart", health.Warning, "something changes Narthex's pods as they are created, so under a policy that matches "+
			own.Namespace+" they would not start while Narthex is down; put that change in the chart's values")
	default:
		return health.Of("restart", health.OK, "Narthex's pods can start while Narthex is down")
	}
}

func sealMatches(ctx context.Context, c client.Client, own *registration.OwnDeployment) (bool, error) {
	pod := &corev1.Pod{ObjectMeta: own.Spec.Template.ObjectMeta, Spec: own.Spec.Template.Spec}
	pod.APIVersion, pod.Kind, pod.Namespace, pod.GenerateName = "v1", "Pod", own.Namespace, own.Name+"-"
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(pod)
	if err != nil {
		return false, err
	}
	admitted := &unstructured.Unstructured{Object: object}
	if err := c.Create(ctx, admitted, client.DryRunAll); err != nil {
		return false, err
	}
	expression, err := own.Workload().Seal()
	if err != nil {
		return false, err
	}
	return seal.Matches(expression, own.Namespace, admitted.Object)
}
