package syncer

import (
	"context"
	"errors"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/plugin"
)

const notAccepted = "the host does not accept the pod; its operator can see why"

// podRefusal is what is remembered of a pod that was kept off the host.
type podRefusal struct {
	// version is the tenant pod's resource version.
	version   string
	overQuota *quotaError
	byHost    bool
}

// stillOverQuota repeats a refusal without reading the pod, if neither the pod nor the quota has changed enough.
func (s *Session) stillOverQuota(k key) error {
	refused, source := s.pods.get(k).refused, s.source(k)
	if refused == nil || refused.overQuota == nil || source == nil || source.GetResourceVersion() != refused.version {
		return nil
	}
	return s.quota.check(k, corev1.ResourceList{refused.overQuota.name: refused.overQuota.amount})
}

// create waits for the tenant's gates to go, so that edits made behind them are simply part of the pod.
func (s *Session) create(ctx context.Context, k key, source *corev1.Pod) error {
	if len(source.Spec.SchedulingGates) > 0 {
		return nil
	}
	translated, err := s.tenant.Pod(source, s.surroundings(source))
	if err != nil {
		return err
	}
	charge, err := s.quota.podCharge(source)
	if err != nil {
		return err
	}
	if over, refused := errors.AsType[*quotaError](s.quota.check(k, charge)); refused {
		s.pods.update(k, func(notes *podNotes) { notes.refused = &podRefusal{version: source.ResourceVersion, overQuota: over} })
		return over
	}
	host, err := s.applyPolicies(ctx, source, translated)
	if err != nil {
		return err
	}
	if err := s.quota.charge(k, charge, host); err != nil {
		return err
	}
	s.pods.update(k, func(notes *podNotes) { notes.admitting = source.UID })
	err = s.send(ctx, k, source, translated, host)
	notes := s.pods.update(k, func(notes *podNotes) { notes.admitting = "" })
	// After any other failure the pod may be on the host.
	if err != nil && (safeText(err) != "" || notes.sent == "") {
		return errors.Join(err, s.withdraw(ctx, k, translated, err))
	}
	return err
}

func (s *Session) applyPolicies(ctx context.Context, source *corev1.Pod, translated translate.Pod) (*corev1.Pod, error) {
	if err := s.prepare(ctx, source.Namespace); err != nil {
		return nil, err
	}
	result, err := s.runChain(ctx, plugin.Create, translated.Pod, nil)
	if err != nil {
		return nil, err
	}
	host := result.Pod.DeepCopy()
	if err := translate.Finish(source, translated, host, result.Sidecars); err != nil {
		return nil, err
	}
	host.Annotations[v1alpha1.ChainedAnnotation] = strconv.Itoa(len(host.Spec.InitContainers) + len(host.Spec.Containers))
	return host, nil
}

// send creates the host's pod after all that it refers to. It copies nothing for a pod that a quota or the host would refuse.
func (s *Session) send(ctx context.Context, k key, source *corev1.Pod, translated translate.Pod, host *corev1.Pod) error {
	outdated, err := s.reserveCopies(ctx, k.namespace, translated.References)
	if err != nil {
		return err
	}
	if refused := s.pods.get(k).refused; len(outdated) > 0 || refused != nil && refused.byHost {
		if err := s.createOnHost(ctx, host.DeepCopy(), client.DryRunAll); err != nil {
			return err
		}
	}
	if err := s.copyAll(ctx, outdated); err != nil {
		return err
	}
	s.pods.update(k, func(notes *podNotes) { notes.sent, notes.final, notes.refused = source.UID, nil, nil })
	if err := s.issueTokens(ctx, k, source, translated.Tokens, false); err != nil {
		return err
	}
	if err := s.createOnHost(ctx, host); err != nil {
		return err
	}
	for _, warning := range translated.Warnings {
		s.events.Event(source, corev1.EventTypeWarning, warning.Reason, warning.Message)
	}
	return nil
}

func (s *Session) createOnHost(ctx context.Context, pod *corev1.Pod, options ...client.CreateOption) error {
	err := s.host.Live.Create(ctx, pod, options...)
	if apierrors.IsAlreadyExists(err) {
		return errBehind
	}
	return fromHost(err, notAccepted)
}

// withdraw takes back the quota, tokens and copies of a pod that did not reach the host.
func (s *Session) withdraw(ctx context.Context, k key, translated translate.Pod, cause error) error {
	if err := s.forget(ctx, k, s.pods.get(k)); err != nil {
		return err
	}
	s.pods.swap(k, podNotes{refused: &podRefusal{byHost: errors.Is(cause, translate.Refusal(notAccepted))}})
	s.enqueueReferences(k.namespace, translated.References)
	return nil
}

func (s *Session) surroundings(source *corev1.Pod) translate.Surroundings {
	around := translate.Surroundings{
		API: s.apiService(), DNS: cached[corev1.Service](s.watched[serviceKind], metav1.NamespaceSystem, "kube-dns"),
	}
	if source.Spec.Affinity != nil {
		around.Namespaces = listed[*corev1.Namespace](s.watched[namespaceKind])
	}
	return around
}

func (s *Session) apiService() *corev1.Service {
	return cached[corev1.Service](s.watched[serviceKind], metav1.NamespaceDefault, "kubernetes")
}
