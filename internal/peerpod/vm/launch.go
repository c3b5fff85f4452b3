package vm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
)

const defaultBootDeadlineSeconds = 300

// launch makes the VM and waits for its address.
func (c *Controller) launch(ctx context.Context, record *trackedRecord) (time.Duration, error) {
	pool := &v1alpha1.VMPool{}
	if err := c.Cached.Get(ctx, client.ObjectKey{Name: record.Status.Pool}, pool); err != nil {
		return 0, err
	}
	allowed := time.Duration(cmp.Or(pool.Spec.BootDeadlineSeconds, defaultBootDeadlineSeconds)) * time.Second
	if time.Since(record.Status.StartedAt.Time) > allowed {
		return 0, c.fail(ctx, record, strings.TrimSpace(fmt.Sprintf("The VM had no address after %s. %s", allowed, record.Status.Message)))
	}
	cloud, err := c.Clouds.For(ctx, pool)
	var vm provider.VM
	switch {
	case err != nil:
	case record.Status.InstanceID == "":
		vm, err = c.create(ctx, record, pool, cloud)
	default:
		vm, _, err = cloud.get(ctx, record.PodVM)
	}
	switch {
	case errors.Is(err, provider.ErrRejected) || errors.As(err, new(refusal)):
		return 0, c.fail(ctx, record, err.Error())
	case errors.Is(err, provider.ErrNotFound) && unsureFor(record.PodVM) > 0:
		return c.PollInterval, nil
	case errors.Is(err, provider.ErrNotFound) || err == nil && vm.State != provider.Active:
		return 0, c.fail(ctx, record, "The VM stopped before it had an address.")
	case apierrors.IsConflict(err):
		return 0, err
	case err != nil:
		return 0, c.stumble(ctx, record, err)
	case vm.Address == "":
		return c.PollInterval, nil
	}
	if record.Status.CloudIdentity, err = cloud.provider.Identity(ctx); err != nil {
		return 0, err
	}
	record.Status.Address = vm.Address
	c.tell(record.PodVM, corev1.EventTypeNormal, "VMRunning", "The pod's VM is running.")
	if err := c.enter(ctx, record, v1alpha1.VMRunning, ""); err != nil {
		return 0, err
	}
	return wait.Jitter(watchInterval, 0.5), c.restoreIntent(ctx, record.PodVM)
}

// create first writes down until when the VM may appear unseen. Should this process
// die or stall, whoever takes over will not believe "not found" before then.
func (c *Controller) create(ctx context.Context, record *trackedRecord, pool *v1alpha1.VMPool, cloud *Cloud) (vm provider.VM, err error) {
	userData, err := c.userData(ctx, record.PodVM, pool)
	if err != nil {
		return vm, err
	}
	status, earlier := &record.Status, record.Status.UnsureUntil
	err = cloud.call(ctx, "create", func(ctx context.Context) (err error) {
		deadline, _ := ctx.Deadline()
		status.UnsureUntil = new(metav1.NewMicroTime(deadline.Add(cloud.provider.Lag())))
		if err := c.patchStatus(ctx, record); err != nil {
			return err
		}
		if err := c.writeIntent(ctx, record.PodVM); err != nil {
			return err
		}
		vm, err = cloud.provider.Create(ctx, provider.Request{
			Key: string(record.UID), Pod: podKey(record.PodVM).String(), Shape: status.Shape, UserData: userData,
		})
		return err
	})
	// An answer ends the doubt about this call, though not about an earlier one.
	switch {
	case err == nil:
		status.InstanceID = vm.ID
		status.Message = ""
		status.UnsureUntil = new(metav1.NewMicroTime(time.Now().Add(cloud.provider.Lag())))
		if earlier != nil && status.UnsureUntil.Before(earlier) {
			status.UnsureUntil = earlier
		}
		return vm, c.noteAnswer(ctx, record)
	case errors.Is(err, provider.ErrRejected) || errors.Is(err, provider.ErrThrottled):
		status.UnsureUntil = earlier
	}
	return vm, err
}

// noteAnswer holds even if the record was deleted during the call, or its slot would stay taken
// until the doubt ran out. It fails if another controller has written the status meanwhile.
func (c *Controller) noteAnswer(ctx context.Context, record *trackedRecord) error {
	err := c.patchStatus(ctx, record)
	if !apierrors.IsConflict(err) {
		return err
	}
	now, readErr := c.readRecord(ctx, client.ObjectKeyFromObject(record))
	if readErr != nil || now.UID != record.UID || !equality.Semantic.DeepEqual(now.Status, record.stored.Status) {
		return err
	}
	now.Status = record.Status
	return cmp.Or(c.patchStatus(ctx, now), err) // the caller's copy is stale all the same
}

func unsureFor(record *v1alpha1.PodVM) time.Duration {
	if record.Status.UnsureUntil == nil {
		return 0
	}
	return time.Until(record.Status.UnsureUntil.Time)
}

// watch notices a VM that stops by itself, or that someone else removes.
func (c *Controller) watch(ctx context.Context, record *trackedRecord) (time.Duration, error) {
	cloud, err := c.cloudOf(ctx, record.PodVM)
	if err != nil {
		return 0, err
	}
	switch vm, identity, err := cloud.get(ctx, record.PodVM); {
	case errors.Is(err, provider.ErrNotFound) && unsureFor(record.PodVM) <= 0 || err == nil && vm.State != provider.Active:
		return 0, c.fail(ctx, record, "The VM has stopped.")
	case errors.Is(err, errOtherIdentity):
		return 0, c.stumble(ctx, record, err)
	case err != nil && !errors.Is(err, provider.ErrNotFound):
		return 0, err
	case err == nil && (identity != record.Status.CloudIdentity || record.Status.Message != ""):
		record.Status.CloudIdentity, record.Status.Message = identity, ""
		return wait.Jitter(watchInterval, 0.5), c.patchStatus(ctx, record)
	default:
		return wait.Jitter(watchInterval, 0.5), nil
	}
}
