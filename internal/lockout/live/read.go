// Package live reads a running cluster for the lockout check, probes its admission, and applies a cure to it.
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
	"github.com/narthex-dev/narthex/internal/lockout/load"
	"github.com/narthex-dev/narthex/internal/lockout/model"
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

// Read lists a cluster's objects and then adds files, whose objects go in namespace if they name none.
// A resource that the caller may not list is recorded in Cluster.Unreadable.
func Read(ctx context.Context, lister *listing.Lister, files []*manifest.Object, namespace string) (*model.Cluster, error) {
	b := load.NewBuilder()
	for _, kind := range kinds {
		if err := list(ctx, lister, b, schema.ParseGroupKind(kind), listing.Full); err != nil {
			return nil, err
		}
	}
	if err := b.AddFiles(files, namespace); err != nil {
		return nil, err
	}
	if err := readParameters(ctx, lister, b); err != nil {
		return nil, err
	}
	return b.Build(), nil
}

// readParameters adds the objects that the cluster's admission policies refer to.
// It asks for their metadata alone, since they may be Secrets.
func readParameters(ctx context.Context, lister *listing.Lister, b *load.Builder) error {
	for _, kind := range b.ParameterKinds() {
		if slices.Contains(kinds, kind.GroupKind().String()) {
			continue
		}
		if err := list(ctx, lister, b, kind.GroupKind(), listing.MetadataOnly); err != nil {
			return err
		}
	}
	return nil
}

func list(ctx context.Context, lister *listing.Lister, b *load.Builder, kind schema.GroupKind, format listing.Format) error {
	mapping, err := lister.RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("reaching the cluster: %w", err)
	}
	b.MarkServed(kind)
	err = lister.Each(ctx, mapping, format, func(object jsontext.Value) error { return b.AddLive(kind, object) })
	switch {
	case errors.As(err, new(apierrors.APIStatus)) && !apierrors.IsUnauthorized(err):
		b.MarkUnreadable(mapping.Resource.GroupResource(), err)
	case err != nil:
		return fmt.Errorf("listing %s: %w", mapping.Resource.GroupResource(), err)
	}
	return nil
}
