package peerpod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator/health"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/pool"
)

const guardName = "narthex-peer-pods"

// Health names whatever a cluster's peer pods lack. It reads the cluster itself
// where it can, since a status may be as old as the controller's last breath.
func (o Options) Health(ctx context.Context, c client.Reader) (checks []health.Check) {
	pools, classes, nodes := &v1alpha1.VMPoolList{}, &nodev1.RuntimeClassList{}, &corev1.NodeList{}
	err := cmp.Or(c.List(ctx, pools), c.List(ctx, classes))
	if meta.IsNoMatchError(err) {
		return nil
	}
	if err == nil && len(pools.Items) > 0 {
		err = c.List(ctx, nodes)
	}
	if err != nil {
		return []health.Check{health.Of("peer pods", health.Failed, err.Error())}
	}
	exists := map[string]bool{}
	for _, class := range classes.Items {
		exists[class.Name] = true
		if class.Handler == pool.DefaultHandler && v1alpha1.PoolsByClass(pools.Items)[class.Name] == nil {
			checks = append(checks, health.Of("limit", health.Warning, "no VMPool limits the VMs of the RuntimeClass "+class.Name))
		}
	}
	for i := range pools.Items {
		p := &pools.Items[i]
		for _, check := range []health.Check{
			o.checkWebhook(ctx, c, p), checkClass(p, exists[p.Spec.RuntimeClassName]), checkCapacity(p, nodes.Items), checkLimit(ctx, c, p),
			fromCondition("provider access", p, v1alpha1.ConditionProvider, "the provider has what the pool names"),
		} {
			check.Name = p.Name + ": " + check.Name
			checks = append(checks, check)
		}
		if p.Status.UnknownVMs > 0 {
			checks = append(checks, health.Of(p.Name+": unknown VMs", health.Warning, pool.DescribeUnknown(int(p.Status.UnknownVMs))))
		}
	}
	if slices.ContainsFunc(pools.Items, func(p v1alpha1.VMPool) bool { return p.Spec.Provider.External == nil }) {
		checks = append(checks, checkAgents(ctx, c))
	}
	return checks
}

func checkAgents(ctx context.Context, c client.Reader) health.Check {
	var sets appsv1.DaemonSetList
	if err := c.List(ctx, &sets, client.MatchingLabels{"app.kubernetes.io/name": "narthex-agent"}); err != nil {
		return health.Of("agents", health.Failed, err.Error())
	}
	if len(sets.Items) == 0 || sets.Items[0].Status.DesiredNumberScheduled == 0 {
		return health.Of("agents", health.Warning,
			"no worker has one, so no shim can ask for a VM; see agent.enabled and agent.nodeSelector")
	}
	status, state := sets.Items[0].Status, health.OK
	if status.NumberReady < status.DesiredNumberScheduled {
		state = health.Failed
	}
	return health.Of("agents", state, fmt.Sprintf("%d of %d are running", status.NumberReady, status.DesiredNumberScheduled))
}

func (o Options) checkWebhook(ctx context.Context, c client.Reader, p *v1alpha1.VMPool) health.Check {
	if admits, err := o.Admits(ctx, c, p.Spec.RuntimeClassName); !admits {
		return health.Of("webhook", health.Failed,
			fmt.Sprint(cmp.Or(err, fmt.Errorf("the pods of %s are not sent to Narthex", p.Spec.RuntimeClassName))))
	}
	return health.Of("webhook", health.OK, "the pods of "+p.Spec.RuntimeClassName+" are sized and queued")
}

func fromCondition(name string, p *v1alpha1.VMPool, kind, good string) health.Check {
	switch condition := meta.FindStatusCondition(p.Status.Conditions, kind); {
	case condition == nil || condition.ObservedGeneration != p.Generation:
		ready := meta.FindStatusCondition(p.Status.Conditions, v1alpha1.ConditionReady)
		if ready != nil && ready.ObservedGeneration == p.Generation {
			return health.Of(name, health.Failed, ready.Message)
		}
		return health.Of(name, health.Failed, "no controller has reported on the pool's latest version; is peerPods.enabled set?")
	case !meta.IsStatusConditionTrue(p.Status.Conditions, kind):
		return health.Of(name, health.Failed, condition.Message)
	case kind == v1alpha1.ConditionProvider && p.Spec.Provider.External != nil:
		return health.Of(name, health.OK, "not needed: a cloud-api-adaptor makes the VMs")
	default:
		return health.Of(name, health.OK, good)
	}
}

func checkClass(p *v1alpha1.VMPool, exists bool) health.Check {
	if !exists {
		return health.Of("runtime class", health.Failed, "there is no RuntimeClass "+p.Spec.RuntimeClassName)
	}
	return fromCondition("runtime class", p, v1alpha1.ConditionRuntimeClass, p.Spec.RuntimeClassName+" exists")
}

func checkCapacity(p *v1alpha1.VMPool, nodes []corev1.Node) health.Check {
	var workers, slots int64
	for i, node := range nodes {
		if !capacity.Carries(p, &nodes[i]) {
			continue
		}
		offered := node.Status.Allocatable[v1alpha1.VMResource]
		if offered.IsZero() && capacity.PerNode(p) > 0 {
			return health.Of("capacity", health.Failed, fmt.Sprintf("%s does not advertise %s", node.Name, v1alpha1.VMResource))
		}
		workers, slots = workers+1, slots+offered.Value()
	}
	if workers == 0 {
		return health.Of("capacity", health.Warning, "no node matches the pool's nodeSelector")
	}
	return health.Of("capacity", health.OK, fmt.Sprintf("%d slots on %d nodes", slots, workers))
}

func checkLimit(ctx context.Context, c client.Reader, p *v1alpha1.VMPool) health.Check {
	use := fmt.Sprintf("%d of %d VMs in use, %d pods waiting", p.Status.Used.VMs, ptr.Deref(p.Spec.Limits.Total, 0), p.Status.Waiting)
	key := client.ObjectKey{Name: guardName}
	policy, binding := &admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{}
	switch err := cmp.Or(c.Get(ctx, key, policy), c.Get(ctx, key, binding)); {
	case err != nil:
		return health.Of("limit", health.Failed, "a pod could lift its own gate: "+err.Error())
	case p.Spec.Mode == v1alpha1.VMPoolObserve:
		return health.Of("limit", health.Warning, use+"; the pool only observes, so nothing is held back")
	default:
		return health.Of("limit", health.OK, use)
	}
}
