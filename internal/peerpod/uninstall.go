package peerpod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator/uninstall"
	"github.com/narthex-dev/narthex/internal/peerpod/capacity"
	"github.com/narthex-dev/narthex/internal/peerpod/vm"
)

// RemoveVMs is the stage that does the controller's work in its place, with the pools' own
// credentials. A pool that is being deleted makes no VM, and keeps its finalizer until RemovePools.
func (o Options) RemoveVMs(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	pools, records := &v1alpha1.VMPoolList{}, &v1alpha1.PodVMList{}
	if err := errors.Join(uninstall.List(ctx, c, pools), uninstall.List(ctx, c, records)); err != nil {
		return nil, err
	}
	clouds, err := o.newClouds(ctx, c)
	if err != nil {
		return nil, err
	}
	controller := &vm.Controller{Live: c, Cached: c, Clouds: clouds, Events: &events.FakeRecorder{}, PollInterval: o.PollInterval}
	remove := func(ctx context.Context, record *v1alpha1.PodVM) error {
		if err := c.Delete(ctx, record); err != nil {
			return client.IgnoreNotFound(err)
		}
		_, err := controller.Reconcile(ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(record)})
		return cmp.Or(err, fmt.Errorf("the cloud has not confirmed that the VM of %s is gone", record.Name))
	}
	for _, pool := range pools.Items {
		tasks = append(tasks, uninstall.Delete(c, "VMPool", &pool))
	}
	for _, record := range records.Items {
		tasks = append(tasks, uninstall.Task{
			What: fmt.Sprintf("delete the VM of pod %s/%s", record.Spec.Pod.Namespace, record.Spec.Pod.Name),
			Do:   func(ctx context.Context) error { return remove(ctx, &record) },
		})
	}
	for _, pool := range pools.Items {
		if pool.Spec.Provider.External != nil {
			continue
		}
		tasks = append(tasks, uninstall.Task{What: "delete any stray VM of VMPool " + pool.Name, Do: func(ctx context.Context) error {
			late := &v1alpha1.PodVMList{}
			cloud, err := clouds.For(ctx, &pool)
			if err := cmp.Or(err, c.List(ctx, late)); err != nil {
				return err
			}
			if len(late.Items) > 0 {
				return remove(ctx, &late.Items[0])
			}
			found, err := cloud.Inventory(ctx, c)
			if err != nil {
				return err
			}
			return deleteVMs(ctx, cloud, found.Strays)
		}})
	}
	return tasks, nil
}

// WithdrawCapacity is the stage that keeps waiting pods from starting when their gates are lifted.
func WithdrawCapacity(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	var nodes corev1.NodeList
	err = c.List(ctx, &nodes)
	for _, node := range nodes.Items {
		if capacity.Patch(&node, nil) == nil {
			continue
		}
		tasks = append(tasks, uninstall.Task{What: "withdraw the VM slots of Node " + node.Name, Do: func(ctx context.Context) error {
			now := &corev1.Node{}
			if err := c.Get(ctx, client.ObjectKeyFromObject(&node), now); err != nil || capacity.Patch(now, nil) == nil {
				return client.IgnoreNotFound(err)
			}
			return c.Status().Patch(ctx, now, capacity.Patch(now, nil))
		}})
	}
	return tasks, err
}

// LiftGates is a stage for when the webhooks are gone, which would refuse the change.
func LiftGates(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	guard, pods := &admissionv1.ValidatingAdmissionPolicyBinding{}, &corev1.PodList{}
	guardErr := c.Get(ctx, client.ObjectKey{Name: guardName}, guard)
	if guardErr == nil {
		tasks = append(tasks, uninstall.Delete(c, "ValidatingAdmissionPolicyBinding", guard))
	}
	err = c.List(ctx, pods, client.HasLabels{v1alpha1.VMPoolLabel})
	isOurs := func(gate corev1.PodSchedulingGate) bool { return gate.Name == v1alpha1.VMGate }
	for _, pod := range pods.Items {
		if slices.ContainsFunc(pod.Spec.SchedulingGates, isOurs) {
			tasks = append(tasks, uninstall.Task{
				What: "lift the gate of pod " + pod.Namespace + "/" + pod.Name, Do: func(ctx context.Context) error {
					return uninstall.Edit(ctx, c, &pod, func() {
						pod.Spec.SchedulingGates = slices.DeleteFunc(pod.Spec.SchedulingGates, isOurs)
					})
				},
			})
		}
	}
	return tasks, cmp.Or(client.IgnoreNotFound(guardErr), err)
}

// RemovePools is the last stage, since until then a pool is the way to its VMs.
func (o Options) RemovePools(ctx context.Context, c client.Client) (tasks []uninstall.Task, err error) {
	pools, classes := &v1alpha1.VMPoolList{}, &nodev1.RuntimeClassList{}
	err = cmp.Or(uninstall.List(ctx, c, pools), c.List(ctx, classes, client.HasLabels{v1alpha1.VMPoolLabel}))
	if err != nil {
		return nil, err
	}
	intents, err := vm.ListIntents(ctx, c, o.SecretNamespace)
	if err != nil {
		return nil, err
	}
	for _, intent := range intents {
		tasks = append(tasks, uninstall.Delete(c, "ConfigMap", &intent))
	}
	for _, class := range classes.Items {
		tasks = append(tasks, uninstall.Delete(c, "RuntimeClass", &class))
	}
	for _, pool := range pools.Items {
		tasks = append(tasks, uninstall.Task{What: "remove the finalizer of VMPool " + pool.Name, Do: func(ctx context.Context) error {
			return uninstall.Edit(ctx, c, &pool, func() { controllerutil.RemoveFinalizer(&pool, v1alpha1.VMFinalizer) })
		}})
	}
	return tasks, err
}
