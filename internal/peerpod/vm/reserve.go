package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
)

// terminalError says why a PodVM can never get its VM. Retrying does not help.
type terminalError string

func (e terminalError) Error() string { return string(e) }

// reserve takes a slot for the PodVM, or leaves it Pending. It is the last of the limit's three layers.
func (r *Reconciler) reserve(ctx context.Context, podVM *trackedPodVM) (time.Duration, error) {
	if podVM.Status.Pool == "" {
		err := r.assignPool(ctx, podVM.PodVM)
		if terminal, ok := errors.AsType[terminalError](err); ok {
			return 0, r.fail(ctx, podVM, string(terminal))
		}
		if err != nil {
			return 0, err
		}
	}
	// Without the pool's lock, PodVMs that race for the last slots would all see each other and all
	// back off. The limit does not depend on the lock, and no cloud is called while it is held.
	lock, _ := r.reserveLocks.LoadOrStore(podVM.Status.Pool, &sync.Mutex{})
	lock.(*sync.Mutex).Lock()
	defer lock.(*sync.Mutex).Unlock()

	waitReason, err := r.tryReserve(ctx, podVM)
	if err != nil {
		return 0, err
	}
	if waitReason != "" {
		message := "Waiting: " + waitReason + "."
		if message != podVM.Status.Message {
			r.emitEvent(podVM.PodVM, corev1.EventTypeNormal, "WaitingForVM", message)
		}
		return r.PollInterval, r.setPhase(ctx, podVM, v1alpha1.VMPending, message)
	}
	r.emitEvent(podVM.PodVM, corev1.EventTypeNormal, "VMCreating",
		fmt.Sprintf("Asking for a VM of %d vCPUs and %d MiB.", podVM.Status.Shape.VCPUs, podVM.Status.Shape.MemoryMiB))
	podVM.Status.StartedAt = new(metav1.NewTime(r.Clock.Now()))
	return 0, r.setPhase(ctx, podVM, v1alpha1.VMCreating, "")
}

// tryReserve first writes the phase Reserved, which makes the PodVM count, and only then counts the others on the API
// server. So if two PodVMs race for one slot, even in two processes, at least one sees the other and backs off.
func (r *Reconciler) tryReserve(ctx context.Context, podVM *trackedPodVM) (waitReason string, err error) {
	// Checking the cache first saves the write and the lists while the pool is full.
	if waitReason, err := r.checkLimits(ctx, r.Cached, podVM.PodVM); waitReason != "" || err != nil {
		return waitReason, err
	}
	if err := r.setPhase(ctx, podVM, v1alpha1.VMReserved, ""); err != nil {
		return "", err
	}
	return r.checkLimits(ctx, r.Live, podVM.PodVM)
}

// assignPool fills in the pool, tenant and size. It takes them from the stored pod, and trusts nothing from the PodVM's creator.
func (r *Reconciler) assignPool(ctx context.Context, podVM *v1alpha1.PodVM) error {
	pod, node, namespace, pools := &corev1.Pod{}, &corev1.Node{}, &corev1.Namespace{}, &v1alpha1.VMPoolList{}
	if err := r.Live.Get(ctx, podKey(podVM), pod); err != nil {
		return err
	}
	if err := r.Live.Get(ctx, client.ObjectKey{Name: podVM.Spec.NodeName}, node); err != nil {
		return err
	}
	if err := r.Live.Get(ctx, client.ObjectKey{Name: pod.Namespace}, namespace); err != nil {
		return err
	}
	if err := r.Live.List(ctx, pools); err != nil {
		return err
	}
	pool := v1alpha1.PoolsByClass(pools.Items)[ptr.Deref(pod.Spec.RuntimeClassName, "")]
	switch {
	case pod.UID != podVM.Spec.Pod.UID || pod.Spec.NodeName != podVM.Spec.NodeName:
		return terminalError("The pod is not bound to the node " + podVM.Spec.NodeName + ".")
	case pool == nil || pool.Spec.Provider.External != nil:
		return terminalError("No VMPool makes VMs for the pod's runtime class.")
	}
	if err := sizing.CheckVolumes(pool, pod); err != nil {
		return terminalError(err.Error())
	}
	shape, err := sizing.Shape(pool, pod)
	if err != nil {
		return terminalError(fmt.Sprintf("The pool has no VM for the pod: %v", err))
	}
	status := &podVM.Status
	status.Pool = pool.Name
	status.Tenant = namespace.Labels[v1alpha1.TenantLabel]
	status.Shape = shape
	status.NodeBootID = node.Status.NodeInfo.BootID
	return nil
}

// checkLimits returns why podVM cannot have a slot now, or "" if it can.
func (r *Reconciler) checkLimits(ctx context.Context, reader client.Reader, podVM *v1alpha1.PodVM) (waitReason string, err error) {
	pool := &v1alpha1.VMPool{}
	if err := reader.Get(ctx, client.ObjectKey{Name: podVM.Status.Pool}, pool); client.IgnoreNotFound(err) != nil {
		return "", err
	}
	if pool.DeletionTimestamp != nil || !slices.Contains(pool.Finalizers, v1alpha1.VMFinalizer) {
		return "the pool is not in service", nil
	}
	enforced := pool.Spec.Mode != v1alpha1.VMPoolObserve
	unknown, listed := r.OtherVMs.UnknownVMs(pool.Name)
	if !listed && enforced {
		return "the pool's VMs have not been listed yet", nil
	}
	holders, err := slotHolders(ctx, reader, pool.Name, r.Clouds.SecretNamespace)
	if err != nil {
		return "", err
	}
	tally, onNode := r.OtherVMs.AdaptorVMs(pool.Name), int64(0)
	for key, size := range unknown {
		if key != podVM.UID && holders[key] == nil {
			tally.Add([]limit.Scope{{Level: limit.Total}}, 1, size)
		}
	}
	delete(holders, podVM.UID)
	for _, other := range holders {
		if other.Spec.Pod.UID == podVM.Spec.Pod.UID {
			return "the VM of the pod's earlier sandbox has not gone yet", nil
		}
		if other.Spec.NodeName == podVM.Spec.NodeName {
			onNode++
		}
		tally.Add(scopesOf(other), 1, limit.Of(other.Status.Shape))
	}
	if exceeded := tally.Check(pool, scopesOf(podVM), limit.Of(podVM.Status.Shape)); exceeded != nil {
		return "the pool is at " + exceeded.String(), nil
	}
	if perNode := capacity.PerNode(pool); onNode >= perNode && enforced {
		return fmt.Sprintf("the node is at the limit of %d VMs (limits.perNode)", perNode), nil
	}
	return "", nil
}

func scopesOf(podVM *v1alpha1.PodVM) []limit.Scope {
	return limit.Scopes(podVM.Spec.Pod.Namespace, podVM.Status.Tenant)
}

// slotHolders returns the PodVMs that hold a slot of a pool, including those of which only an open intent is left.
// It lists only that pool's objects, so that a large pool does not slow down a small one.
func slotHolders(ctx context.Context, reader client.Reader, pool, intentNamespace string) (map[types.UID]*v1alpha1.PodVM, error) {
	var podVMs v1alpha1.PodVMList
	err := reader.List(ctx, &podVMs, client.MatchingFields{byPool: pool})
	if apierrors.IsBadRequest(err) { // Kubernetes 1.30 has no field selectors for custom resources
		err = reader.List(ctx, &podVMs)
	}
	if err != nil {
		return nil, err
	}
	intents, err := ListIntents(ctx, reader, intentNamespace, client.MatchingLabels{IntentLabel: intentOpen, v1alpha1.VMPoolLabel: pool})
	if err != nil {
		return nil, err
	}
	holders, counted := map[types.UID]*v1alpha1.PodVM{}, map[string]bool{}
	for i, podVM := range podVMs.Items {
		if podVM.Status.Pool == pool && podVM.Status.Phase.Counts() {
			holders[podVM.UID] = &podVMs.Items[i]
			counted[intentName(podVM.UID)] = true
		}
	}
	for i, intent := range intents {
		if counted[intent.Name] {
			continue
		}
		if podVM, open := DecodeIntent(&intents[i]); open {
			holders[podVM.UID] = podVM
		}
	}
	return holders, nil
}
