package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
)

// refusal is why a request can never be met.
type refusal string

func (r refusal) Error() string { return string(r) }

// reserve is the limit's last layer. A record first makes itself count, and only then
// counts the others, as the API server has them. Of two that race for one slot, in
// whichever processes, at least one sees the other and steps back.
func (c *Controller) reserve(ctx context.Context, record *trackedRecord) (time.Duration, error) {
	if record.Status.Pool == "" {
		err := c.describe(ctx, record.PodVM)
		if refused, ok := errors.AsType[refusal](err); ok {
			return 0, c.fail(ctx, record, string(refused))
		}
		if err != nil {
			return 0, err
		}
	}
	c.reserving.Lock()
	defer c.reserving.Unlock()
	obstacle, err := c.obstacleTo(ctx, c.Cached, record.PodVM)
	if obstacle == "" && err == nil {
		if err = c.enter(ctx, record, v1alpha1.VMReserved, ""); err == nil {
			obstacle, err = c.obstacleTo(ctx, c.Live, record.PodVM)
		}
	}
	switch {
	case err != nil:
		return 0, err
	case obstacle != "":
		message := "Waiting: " + obstacle + "."
		if message != record.Status.Message {
			c.tell(record.PodVM, corev1.EventTypeNormal, "WaitingForVM", message)
		}
		return c.PollInterval, c.enter(ctx, record, v1alpha1.VMPending, message)
	default:
		c.tell(record.PodVM, corev1.EventTypeNormal, "VMCreating",
			fmt.Sprintf("Asking for a VM of %d vCPUs and %d MiB.", record.Status.Shape.VCPUs, record.Status.Shape.MemoryMiB))
		record.Status.StartedAt = new(metav1.Now())
		return 0, c.enter(ctx, record, v1alpha1.VMCreating, "")
	}
}

// describe takes everything from the stored pod, and nothing from whoever asked.
func (c *Controller) describe(ctx context.Context, record *v1alpha1.PodVM) error {
	pod, node, namespace, pools := &corev1.Pod{}, &corev1.Node{}, &corev1.Namespace{}, &v1alpha1.VMPoolList{}
	if err := cmp.Or(
		c.Live.Get(ctx, podKey(record), pod), c.Live.Get(ctx, client.ObjectKey{Name: record.Spec.NodeName}, node),
		c.Live.Get(ctx, client.ObjectKey{Name: record.Spec.Pod.Namespace}, namespace), c.Live.List(ctx, pools),
	); err != nil {
		return err
	}
	pool := v1alpha1.PoolsByClass(pools.Items)[ptr.Deref(pod.Spec.RuntimeClassName, "")]
	switch {
	case pod.UID != record.Spec.Pod.UID || pod.Spec.NodeName != record.Spec.NodeName:
		return refusal("The pod is not bound to the node " + record.Spec.NodeName + ".")
	case pool == nil || pool.Spec.Provider.External != nil:
		return refusal("No VMPool makes VMs for the pod's runtime class.")
	}
	if err := sizing.CheckVolumes(pool, pod); err != nil {
		return refusal(err.Error())
	}
	shape, err := sizing.Shape(pool, pod)
	if err != nil {
		return refusal(fmt.Sprintf("The pool has no VM for the pod: %v", err))
	}
	status := &record.Status
	status.Pool = pool.Name
	status.Tenant = namespace.Labels[v1alpha1.TenantLabel]
	status.Shape = shape
	status.NodeBootID = node.Status.NodeInfo.BootID
	return nil
}

// obstacleTo says what keeps record from having a VM now, or is empty.
func (c *Controller) obstacleTo(ctx context.Context, reader client.Reader, record *v1alpha1.PodVM) (string, error) {
	pool := &v1alpha1.VMPool{}
	if err := reader.Get(ctx, client.ObjectKey{Name: record.Status.Pool}, pool); client.IgnoreNotFound(err) != nil {
		return "", err
	}
	if pool.DeletionTimestamp != nil || !slices.Contains(pool.Finalizers, v1alpha1.VMFinalizer) {
		return "the pool is not in service", nil
	}
	unknown, listed := c.UnknownVMs(pool.Name)
	if !listed && pool.Spec.Mode != v1alpha1.VMPoolObserve {
		return "the pool's VMs have not been listed yet", nil
	}
	counted, err := c.countedRecords(ctx, reader)
	if err != nil {
		return "", err
	}
	tally, onNode := c.AdaptorVMs(pool.Name), int64(0)
	for key, size := range unknown {
		if key != record.UID && counted[key] == nil {
			tally.Add([]limit.Scope{{Level: limit.Total}}, 1, size)
		}
	}
	for _, other := range counted {
		if other.UID == record.UID || other.Status.Pool != pool.Name {
			continue
		}
		if other.Spec.Pod.UID == record.Spec.Pod.UID {
			return "the VM of the pod's earlier sandbox has not gone yet", nil
		}
		if other.Spec.NodeName == record.Spec.NodeName {
			onNode++
		}
		tally.Add(limit.Scopes(other.Spec.Pod.Namespace, other.Status.Tenant), 1, limit.Of(other.Status.Shape))
	}
	breach := tally.Breach(pool, limit.Scopes(record.Spec.Pod.Namespace, record.Status.Tenant), limit.Of(record.Status.Shape))
	if breach != nil {
		return "the pool is at " + breach.String(), nil
	}
	if most := capacity.PerNode(pool); onNode >= most && pool.Spec.Mode != v1alpha1.VMPoolObserve {
		return fmt.Sprintf("the node is at the limit of %d VMs (limits.perNode)", most), nil
	}
	return "", nil
}

// countedRecords returns the records that hold a slot, with those that only an open intent remembers.
func (c *Controller) countedRecords(ctx context.Context, reader client.Reader) (map[types.UID]*v1alpha1.PodVM, error) {
	var records v1alpha1.PodVMList
	if err := reader.List(ctx, &records); err != nil {
		return nil, err
	}
	intents, err := ListIntents(ctx, reader, c.Clouds.SecretNamespace, client.MatchingLabels{IntentLabel: intentOpen})
	if err != nil {
		return nil, err
	}
	counted, recorded := map[types.UID]*v1alpha1.PodVM{}, sets.New[string]()
	for i, record := range records.Items {
		if record.Status.Phase.Counts() {
			counted[record.UID] = &records.Items[i]
			recorded.Insert(IntentName(record.UID))
		}
	}
	for i, intent := range intents {
		if recorded.Has(intent.Name) {
			continue
		}
		if record, open := RecordOf(&intents[i]); open {
			counted[record.UID] = record
		}
	}
	return counted, nil
}
