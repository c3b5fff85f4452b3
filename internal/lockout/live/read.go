// Package live is the side of the lockout check and its cure that talks to a cluster.
package live

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/narthex-dev/narthex/internal/kube/listing"
	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
)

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
func Read(ctx context.Context, lister *listing.Lister, files []*manifest.Object, namespace string) (*lockout.Cluster, error) {
	cluster := lockout.NewCluster()
	for _, kind := range kinds {
		if err := list(ctx, lister, cluster, schema.ParseGroupKind(kind), listing.Full); err != nil {
			return nil, err
		}
	}
	if err := cluster.AddFiles(files, namespace); err != nil {
		return nil, err
	}
	return cluster, readParameters(ctx, lister, cluster)
}

// readParameters adds the objects that the cluster's admission policies refer to.
// It asks for their metadata alone, since they may be Secrets.
func readParameters(ctx context.Context, lister *listing.Lister, cluster *lockout.Cluster) error {
	for _, kind := range cluster.ParameterKinds() {
		if slices.Contains(kinds, kind.GroupKind().String()) {
			continue
		}
		if err := list(ctx, lister, cluster, kind.GroupKind(), listing.MetadataOnly); err != nil {
			return err
		}
	}
	return nil
}

func list(ctx context.Context, lister *listing.Lister, cluster *lockout.Cluster, kind schema.GroupKind, format listing.Format) error {
	mapping, err := lister.RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	cluster.ServedKinds[kind] = true
	err = lister.Each(ctx, mapping, format, func(object jsontext.Value) error { return cluster.AddStored(kind, object) })
	switch {
	case errors.As(err, new(apierrors.APIStatus)) && !apierrors.IsUnauthorized(err):
		cluster.Unreadable = append(cluster.Unreadable, fmt.Sprintf("%s: %v", mapping.Resource.GroupResource(), err))
	case err != nil:
		return fmt.Errorf("listing %s: %w", mapping.Resource.GroupResource(), err)
	}
	return nil
}
