package audit

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/manifest"
)

const pageSize = 500

var kinds = []string{
	"Namespace", "Node", "RuntimeClass.node.k8s.io", "PodPolicy.narthex.dev", "VMPool.narthex.dev", "Tenant.narthex.dev",
	"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "ReplicationController", "CronJob.batch",
	"Job.batch", "Pod",
}

// Read lists what an audit needs. It works where Narthex is not installed.
func Read(ctx context.Context, c client.Client) (all []*manifest.Object, err error) {
	for _, kind := range kinds {
		mapping, err := c.RESTMapper().RESTMapping(schema.ParseGroupKind(kind))
		if meta.IsNoMatchError(err) {
			continue
		}
		for next, first := "", true; err == nil && (first || next != ""); first = false {
			page := &unstructured.UnstructuredList{}
			page.SetGroupVersionKind(mapping.GroupVersionKind)
			if err = c.List(ctx, page, client.Limit(pageSize), client.Continue(next)); err == nil {
				next = page.GetContinue()
				all, err = appendItems(all, page.Items)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", kind, err)
		}
	}
	return all, nil
}

func appendItems(all []*manifest.Object, items []unstructured.Unstructured) ([]*manifest.Object, error) {
	for _, item := range items {
		if isRedundant(&item) {
			continue
		}
		item.SetManagedFields(nil)
		delete(item.Object, "status")
		data, err := item.MarshalJSON()
		if err != nil {
			return nil, err
		}
		docs, err := manifest.Parse("the cluster", data)
		if err != nil {
			return nil, err
		}
		all = append(all, docs[0].Root())
	}
	return all, nil
}

// isRedundant is true of what has finished, and of a template that is listed under its owner.
func isRedundant(item *unstructured.Unstructured) bool {
	phase, _, _ := unstructured.NestedString(item.Object, "status", "phase")
	completed, _, _ := unstructured.NestedString(item.Object, "status", "completionTime")
	owner := metav1.GetControllerOf(item)
	return isFinished(phase) || completed != "" || owner != nil && (owner.Kind == "Deployment" || owner.Kind == "CronJob")
}
