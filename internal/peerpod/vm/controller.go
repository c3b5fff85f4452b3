// Package vm makes and removes the VM of each PodVM. Every step is written to the
// record before the cloud is called, and can be repeated.
package vm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/limit"
)

// The indexes of PodVMs that the controller needs of its cache.
const (
	ByName = "metadata.name"
	ByPod  = "spec.pod.uid"
	ByNode = "spec.nodeName"
)

const (
	longestMessage = 250 // characters, so that an event's note stays within 1,024 bytes
	// watchInterval is how often a running VM is looked at.
	watchInterval = time.Minute
)

// Controller reconciles PodVMs.
type Controller struct {
	// Live reads from the API server. Whatever guards a limit or deletes a VM uses it.
	Live   client.Client
	Cached client.Reader
	Clouds *Clouds
	Events events.EventRecorder
	// AdaptorVMs counts the VMs that a cloud-api-adaptor has made for a pool's pods.
	AdaptorVMs func(pool string) limit.Tally
	// UnknownVMs returns the sizes of a pool's unknown VMs by key, and whether its cloud has been listed.
	UnknownVMs func(pool string) (vms map[types.UID]limit.Usage, listed bool)
	// PollInterval is how often a VM that waits, boots or goes is looked at.
	PollInterval time.Duration

	// reserving only spares rivals in this process a wasted try. The limit does not rest on it.
	reserving sync.Mutex
	// deletedSecrets holds user data that may have to be put back, by the name of its record.
	deletedSecrets sync.Map
}

// Reconcile takes one record as far as it can go for now.
func (c *Controller) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	record, err := c.readRecord(ctx, req.NamespacedName)
	if apierrors.IsNotFound(err) {
		c.deletedSecrets.Delete(req.Name)
		return reconcile.Result{}, nil
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	for {
		before := record.Status.Phase
		pause, err := c.advance(ctx, record)
		switch {
		case apierrors.IsConflict(err):
			return reconcile.Result{RequeueAfter: c.PollInterval / 10}, nil
		case err != nil:
			return reconcile.Result{}, err
		case record.Status.Phase == before || pause > 0:
			return reconcile.Result{RequeueAfter: pause}, nil
		}
	}
}

// advance does what one phase calls for, and returns how long to leave the record alone.
func (c *Controller) advance(ctx context.Context, record *trackedRecord) (time.Duration, error) {
	if err := c.passOnReport(ctx, record); err != nil {
		return 0, err
	}
	phase := record.Status.Phase
	if record.DeletionTimestamp != nil {
		return c.tearDown(ctx, record)
	}
	if controllerutil.AddFinalizer(record, v1alpha1.VMFinalizer) {
		if err := c.patchFinalizers(ctx, record); err != nil {
			return 0, err
		}
	}
	switch reason, err := c.obsolete(ctx, record.PodVM); {
	case err != nil:
		return 0, err
	case reason != "":
		c.tell(record.PodVM, corev1.EventTypeNormal, "VMObsolete", "The VM goes, because "+reason+".")
		return c.PollInterval, client.IgnoreNotFound(c.Live.Delete(ctx, record.PodVM, client.Preconditions{UID: &record.UID}))
	}
	if phase == v1alpha1.VMDeleting {
		return c.tearDown(ctx, record)
	}
	if phase == v1alpha1.VMFailed {
		return 0, nil
	}
	// These come after every way to the VM's deletion, which their failure must not hold up.
	if err := errors.Join(c.restoreIntent(ctx, record.PodVM), c.restoreUserData(ctx, record.PodVM)); err != nil {
		return 0, err
	}
	switch phase {
	case "", v1alpha1.VMPending, v1alpha1.VMReserved:
		return c.reserve(ctx, record)
	case v1alpha1.VMCreating:
		return c.launch(ctx, record)
	case v1alpha1.VMRunning:
		return c.watch(ctx, record)
	default:
		return 0, nil
	}
}

// passOnReport spares agents the right to write events, which nothing could confine to their
// own pods. A record has a pool only once its pod is known to be on the agent's node.
func (c *Controller) passOnReport(ctx context.Context, record *trackedRecord) error {
	report := fmt.Sprintf("%.*s", longestMessage, record.Annotations[v1alpha1.AgentReportAnnotation])
	if record.Status.Pool == "" || report == record.Status.AgentReport {
		return nil
	}
	record.Status.AgentReport = report
	switch err := c.patchStatus(ctx, record); {
	case err != nil:
		return err
	case report == v1alpha1.AgentReady:
		c.tell(record.PodVM, corev1.EventTypeNormal, "VMReady", "The worker has reached the pod's VM.")
	default:
		c.tell(record.PodVM, corev1.EventTypeWarning, "VMNotReached", report)
	}
	return nil
}

// enter writes a phase and its reason. The write fails if anyone else has changed the record.
func (c *Controller) enter(ctx context.Context, record *trackedRecord, phase v1alpha1.VMPhase, message string) error {
	message = fmt.Sprintf("%.*s", longestMessage, message)
	if record.Status.Phase == phase && record.Status.Message == message {
		return nil
	}
	record.Status.Phase, record.Status.Message = phase, message
	return c.patchStatus(ctx, record)
}

// fail gives a VM up. Its slot stays taken until the cloud has let go of it.
func (c *Controller) fail(ctx context.Context, record *trackedRecord, cause string) error {
	c.tell(record.PodVM, corev1.EventTypeWarning, "VMFailed", cause)
	return c.enter(ctx, record, v1alpha1.VMDeleting, cause)
}

// stumble notes a cloud's error in the record, and returns it for the backoff.
func (c *Controller) stumble(ctx context.Context, record *trackedRecord, err error) error {
	if ctx.Err() != nil {
		return err
	}
	return errors.Join(err, c.enter(ctx, record, record.Status.Phase, err.Error()))
}

func (c *Controller) tell(record *v1alpha1.PodVM, kind, reason, note string) {
	pod := &corev1.Pod{}
	pod.Namespace, pod.Name, pod.UID = record.Spec.Pod.Namespace, record.Spec.Pod.Name, record.Spec.Pod.UID
	c.Events.Eventf(pod, nil, kind, reason, "ManageVM", "%.*s", longestMessage, note)
}

func (c *Controller) cloudOf(ctx context.Context, record *v1alpha1.PodVM) (*Cloud, error) {
	pool := &v1alpha1.VMPool{}
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: record.Status.Pool}, pool); err != nil {
		return nil, fmt.Errorf("the VM cannot be reached without its pool: %w", err)
	}
	return c.Clouds.For(ctx, pool)
}
