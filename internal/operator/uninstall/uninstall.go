// Package uninstall runs the tasks by which each part removes what it has left in a cluster.
package uninstall

import (
	"context"
	"fmt"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Task is one thing to clear. Do is repeated until it succeeds.
type Task struct {
	What string
	Do   func(ctx context.Context) error
}

// Stage lists the tasks of one kind. It is called only when the stages before it are done.
type Stage func(ctx context.Context, c client.Client) ([]Task, error)

// Options say how to run the stages.
type Options struct {
	DryRun bool
	// Timeout is how long one task may go on failing.
	Timeout time.Duration
}

// Run stops at the first task that cannot be done, since the later ones are safe only after it.
func (o Options) Run(ctx context.Context, c client.Client, out io.Writer, stages ...Stage) error {
	for _, stage := range stages {
		tasks, err := stage(ctx, c)
		if err != nil {
			return err
		}
		for _, task := range tasks {
			fmt.Fprintln(out, task.What)
			if o.DryRun {
				continue
			}
			var last error
			if err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, o.Timeout, true, func(context.Context) (bool, error) {
				last = task.Do(ctx)
				return last == nil, nil
			}); err != nil {
				return fmt.Errorf("could not %s: %w", task.What, last)
			}
		}
	}
	return nil
}

// Delete returns the task that deletes an object.
func Delete(c client.Client, kind string, object client.Object) Task {
	return Task{
		"delete " + kind + " " + object.GetName(), func(ctx context.Context) error { return client.IgnoreNotFound(c.Delete(ctx, object)) },
	}
}

// Edit reads an object again, calls change, and patches the difference.
func Edit(ctx context.Context, c client.Client, object client.Object, change func()) error {
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		return client.IgnoreNotFound(err)
	}
	before := object.DeepCopyObject().(client.Object)
	change()
	return client.IgnoreNotFound(c.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}

// List treats a kind that is not installed as empty.
func List(ctx context.Context, c client.Client, list client.ObjectList) error {
	if err := c.List(ctx, list); !meta.IsNoMatchError(err) {
		return err
	}
	return nil
}
