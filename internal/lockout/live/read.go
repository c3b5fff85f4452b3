// Package live is the side of the lockout check and its cure that talks to a cluster.
package live

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
)

const pageSize = 500

var kinds = []string{
	"Namespace", "Node", "Pod", "Service", "ReplicationController",
	"ServiceAccount", "LimitRange", "PriorityClass.scheduling.k8s.io", "RuntimeClass.node.k8s.io",
	"Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "PodDisruptionBudget.policy",
	"ClusterRole.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io",
	"CustomResourceDefinition.apiextensions.k8s.io", "APIService.apiregistration.k8s.io",
	"MutatingWebhookConfiguration.admissionregistration.k8s.io", "ValidatingWebhookConfiguration.admissionregistration.k8s.io",
	"ValidatingAdmissionPolicy.admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io",
	"MutatingAdmissionPolicy.admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding.admissionregistration.k8s.io",
}

// Read lists a cluster and lays files over it, in namespace if they name none.
// What it may not list goes in Unreadable.
func Read(ctx context.Context, c client.Client, files []*manifest.Object, namespace string) (*lockout.Cluster, error) {
	cluster := lockout.NewCluster()
	for _, kind := range kinds {
		if err := list(ctx, c, cluster, schema.ParseGroupKind(kind), &unstructured.UnstructuredList{}); err != nil {
			return nil, err
		}
	}
	if err := cluster.AddFiles(files, namespace); err != nil {
		return nil, err
	}
	return cluster, readParameters(ctx, c, cluster)
}

// readParameters adds the objects that the cluster's admission policies refer to.
// It asks for their metadata alone, since they may be Secrets.
func readParameters(ctx context.Context, c client.Client, cluster *lockout.Cluster) error {
	for _, kind := range cluster.ParameterKinds() {
		if slices.Contains(kinds, kind.GroupKind().String()) {
			continue
		}
		if err := list(ctx, c, cluster, kind.GroupKind(), &metav1.PartialObjectMetadataList{}); err != nil {
			return err
		}
	}
	return nil
}

func list(ctx context.Context, c client.Client, cluster *lockout.Cluster, kind schema.GroupKind, empty client.ObjectList) error {
	mapping, err := c.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	cluster.ServedKinds[kind] = true
	for next := ""; ; {
		page, _ := empty.DeepCopyObject().(client.ObjectList)
		page.GetObjectKind().SetGroupVersionKind(mapping.GroupVersionKind.GroupVersion().WithKind(kind.Kind + "List"))
		err := c.List(ctx, page, client.Limit(pageSize), client.Continue(next))
		if errors.As(err, new(apierrors.APIStatus)) && !apierrors.IsUnauthorized(err) {
			cluster.Unreadable = append(cluster.Unreadable, fmt.Sprintf("%s: %v", mapping.Resource.GroupResource(), err))
			return nil
		}
		if err == nil {
			err = meta.EachListItem(page, func(item runtime.Object) error { return add(cluster, kind, item) })
		}
		if err != nil {
			return fmt.Errorf("listing %s: %w", mapping.Resource.GroupResource(), err)
		}
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}

func add(cluster *lockout.Cluster, kind schema.GroupKind, item runtime.Object) error {
	object, err := meta.Accessor(item)
	if err != nil {
		return err
	}
	if kind.Group != admissionv1.GroupName { // there they show who would undo a seal
		object.SetManagedFields(nil)
	}
	data, err := json.Marshal(item)
	if err != nil {
		return err
	}
	return cluster.AddStored(kind, object.GetNamespace(), object.GetName(), data)
}
