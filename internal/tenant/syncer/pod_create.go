package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/podjson"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/plugin"
)

const (
	notAccepted = "the host does not accept the pod; its operator can see why"

	errHeld = translate.Refusal("the host is not ready for this cluster's pods")
)

// create waits for the tenant's gates to go, so that edits made behind them are simply part of the pod.
func (s *Session) create(ctx context.Context, k key, source *corev1.Pod) error {
	if len(source.Spec.SchedulingGates) > 0 {
		return nil
	}
	translated, err := s.tenant.Pod(source, s.surroundings(source))
	if err != nil {
		return err
	}
	if err := s.prepare(ctx, k.namespace); err != nil {
		return err
	}
	result, err := s.runChain(ctx, plugin.Create, translated.Pod, nil)
	if err != nil {
		return err
	}
	host := result.Pod.DeepCopy()
	if err := translate.Finish(source, translated, host, result.Sidecars); err != nil {
		return err
	}
	host.Annotations[v1alpha1.ChainedAnnotation] = strconv.Itoa(len(host.Spec.InitContainers) + len(host.Spec.Containers))
	if err := s.provide(ctx, k.namespace, translated.References); err != nil {
		return err
	}
	if err := s.quota.chargePod(k, source, host); err != nil {
		return err
	}
	s.pods.update(k, func(notes *podNotes) { notes.sent, notes.final = source.UID, nil })
	if err := s.keepTokens(ctx, k, source, translated.Tokens, true); err != nil {
		return err
	}
	err = s.host.Live.Create(ctx, host)
	if refusal := fromHost(err, notAccepted); safeText(refusal) != "" {
		s.quota.release(k)
		return refusal
	}
	if translated.TrimmedDNS && err == nil {
		s.events.Event(source, corev1.EventTypeWarning, "DNSConfigForming",
			"Some of the pod's DNS settings do not fit beside the cluster's, and were left out.")
	}
	if apierrors.IsAlreadyExists(err) {
		return errBehind
	}
	return err
}

func (s *Session) surroundings(source *corev1.Pod) translate.Surroundings {
	services := s.watched[serviceKind]
	around := translate.Surroundings{
		Services: indexed[*corev1.Service](services, cache.NamespaceIndex, source.Namespace),
		API:      cached[corev1.Service](services, metav1.NamespaceDefault, "kubernetes"),
		DNS:      cached[corev1.Service](services, metav1.NamespaceSystem, "kube-dns"),
	}
	if source.Spec.Affinity != nil {
		for _, namespace := range s.watched[namespaceKind].GetStore().List() {
			around.Namespaces = append(around.Namespaces, namespace.(*corev1.Namespace))
		}
	}
	return around
}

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
		Namespace:    plugin.Namespace{Name: pod.Namespace, Labels: s.namespaceLabels(pod.Namespace)},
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
	own, errs := chain.Objections(ctx, in), []error{}
	for _, f := range result.Failures {
		words := notAccepted
		if slices.Contains(own, f) && f.Cause == policy.Refused {
			words = strings.TrimPrefix(string(f.Field)+": "+f.Message, ": ")
		}
		errs = append(errs, translate.Refusal(words), fmt.Errorf("%s %s", f, f.Detail))
	}
	return result, errors.Join(errs...)
}

func (s *Session) namespaceLabels(name string) map[string]string {
	if host := cached[corev1.Namespace](s.host.stamped[namespaceKind], "", name); host != nil {
		return labels.Merge(host.Labels, s.tenant.NamespaceLabels())
	}
	return labels.Merge(s.tenant.NamespaceLabels(), labels.Set{corev1.LabelMetadataName: name})
}
