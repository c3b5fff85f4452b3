package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/plugin"
)

const errHeld = translate.Refusal("the host is not ready for this cluster's pods")

// runChain returns the chain's pod even with an error, unless the chain could not run at all.
func (s *Session) runChain(ctx context.Context, operation plugin.Operation, pod, old *corev1.Pod) (policy.Result, error) {
	chain, err := s.host.Chain()
	if err != nil {
		return policy.Result{}, err
	}
	in := policy.Input{
		Operation:    operation,
		Pod:          podjson.Of(pod),
		Tenant:       &plugin.Tenant{Name: s.tenant.Name, Labels: s.tenant.Labels},
		Namespace:    s.policyNamespace(pod.Namespace),
		RuntimeClass: s.host.RuntimeClass,
		Now:          time.Now(),
	}
	if old != nil {
		in.Old = podjson.Of(old)
	}
	result, enforcing := chain.Run(ctx, in), chain.Enforcing(in)
	for _, name := range s.tenant.Spec.RequiredPolicies {
		if !slices.Contains(enforcing, name) {
			return result, errors.Join(errHeld, fmt.Errorf("the required policy %q does not enforce on the pod", name))
		}
	}
	if len(result.Failures) == 0 {
		return result, nil
	}
	// Only what a check also says of the pod before any edit is surely about the tenant's own words.
	own, errs := chain.RunChecks(ctx, in), []error{}
	for _, f := range result.Failures {
		words := notAccepted
		switch {
		case f.Cause != policy.Refused:
		case slices.Contains(own, f):
			words = strings.TrimPrefix(string(f.Field)+": "+f.Message, ": ")
		case slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return string(f.Field) == "spec.volumes["+v.Name+"]" }):
			words = string(f.Field) + ": that name is not available"
		}
		errs = append(errs, translate.Refusal(words), fmt.Errorf("%s %s", f, f.Detail))
	}
	return result, errors.Join(errs...)
}

// policyNamespace returns a host namespace as the webhook will see it, even if it is too new for the cache.
func (s *Session) policyNamespace(name string) plugin.Namespace {
	if host := cached[corev1.Namespace](s.host.stamped[namespaceKind], "", name); host != nil {
		return plugin.Namespace{Name: name, Labels: labels.Merge(host.Labels, s.tenant.NamespaceLabels()), Annotations: host.Annotations}
	}
	return plugin.Namespace{Name: name, Labels: labels.Merge(s.tenant.NamespaceLabels(), labels.Set{corev1.LabelMetadataName: name})}
}
