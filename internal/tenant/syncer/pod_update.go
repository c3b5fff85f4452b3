package syncer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/plugin"
)

const changeNotAccepted = "the host does not accept the change; its operator can see why"

// patchFrom changes single fields, pairs list items by name, and fails if the pod has changed.
func patchFrom(pod *corev1.Pod) client.Patch {
	return client.StrategicMergeFrom(pod, client.MergeFromWithOptimisticLock{})
}

// carryDown sends what the tenant has changed. The host's own checks judge each change.
func (s *Session) carryDown(ctx context.Context, k key, source, host *corev1.Pod) error {
	unbound := *source
	unbound.Spec.NodeName = ""
	around := s.surroundings(source)
	translated, refusal := s.tenant.Pod(&unbound, around)
	tokensErr := s.keepTokens(ctx, k, source, translated.Tokens)
	if refusal != nil {
		return errors.Join(tokensErr, refusal)
	}
	var chainErr error
	rendering := translate.Rendering{Source: source, Translated: translated.Pod, Final: sync.OnceValue(func() *corev1.Pod {
		result, err := s.runChain(ctx, plugin.Create, translated.Pod, nil)
		if result.Pod == nil || errors.Is(err, errHeld) {
			chainErr = err
		}
		return cmp.Or(result.Pod, translated.Pod)
	})}
	next := s.tenant.Update(host, rendering)
	resized, noted := translate.Resize(host, rendering)
	var err error
	// Each write brings the pod back here for the next.
	switch {
	case chainErr != nil:
		err = chainErr
	case next != nil:
		err = s.patchPod(ctx, k, source, host, next)
	case resized != nil:
		err = s.resize(ctx, k, source, host, resized, noted)
	default:
		err = errors.Join(s.passGates(ctx, source, host), s.addDebugger(ctx, k, source, host, around))
	}
	return errors.Join(tokensErr, fromHost(err, changeNotAccepted))
}

// patchPod charges for the pod's new size first.
func (s *Session) patchPod(ctx context.Context, k key, source, host, next *corev1.Pod) error {
	if err := s.quota.chargeBytes(k, podBytes(source), next); err != nil {
		return err
	}
	return s.host.Live.Patch(ctx, next, patchFrom(host))
}

func (s *Session) resize(ctx context.Context, k key, source, host, resized, noted *corev1.Pod) error {
	charge, err := s.quota.podCharge(source)
	if err != nil {
		return err
	}
	if err := s.quota.charge(k, charge, noted); err != nil {
		return err
	}
	if err := s.host.Live.SubResource("resize").Patch(ctx, resized, patchFrom(host)); err != nil {
		s.quota.restore(k, host)
		return fromHost(err, changeNotAccepted)
	}
	return s.host.Live.Patch(ctx, noted, client.StrategicMergeFrom(host))
}

func (s *Session) passGates(ctx context.Context, source, host *corev1.Pod) error {
	changed, next := s.tenant.Gates(source, host), host.DeepCopy()
	if len(changed) == 0 {
		return nil
	}
	for _, condition := range changed {
		condition.LastTransitionTime = metav1.Now()
		translate.SetCondition(&next.Status, condition)
	}
	return s.host.Live.Status().Patch(ctx, next, patchFrom(host))
}

// addDebugger adds the first that it can. One that is refused stays in the tenant's spec for good.
func (s *Session) addDebugger(ctx context.Context, k key, source, host *corev1.Pod, around translate.Surroundings) (refusals error) {
	for _, c := range source.Spec.EphemeralContainers {
		if translate.RecordOf(host).Shows(c.Name) && translate.HasContainer(host, c.Name) {
			continue
		}
		added, err := s.tenant.EphemeralContainer(source, c, around)
		if err == nil {
			err = s.addEphemeral(ctx, k, source, host, added)
		}
		refusals = errors.Join(refusals, err)
		if err == nil {
			break
		}
	}
	return refusals
}

func (s *Session) addEphemeral(ctx context.Context, k key, source, trimmed *corev1.Pod, added translate.Pod) error {
	// The chain needs the whole pod.
	host := &corev1.Pod{}
	if err := s.host.Live.Get(ctx, s.onHost(k), host); err != nil {
		return err
	}
	if host.ResourceVersion != trimmed.ResourceVersion {
		return errBehind
	}
	announced, err := translate.Announce(host, added)
	if err != nil {
		return err
	}
	asked := announced.DeepCopy()
	asked.Spec.EphemeralContainers = append(asked.Spec.EphemeralContainers, added.Spec.EphemeralContainers...)
	result, err := s.runChain(ctx, plugin.AddEphemeralContainers, asked, announced)
	if err != nil {
		return err
	}
	outdated, err := s.reserveCopies(ctx, k.namespace, added.References)
	if err != nil {
		return err
	}
	if err := s.copyAll(ctx, outdated); err != nil {
		return err
	}
	if !maps.Equal(announced.Annotations, host.Annotations) {
		return s.patchPod(ctx, k, source, host, announced)
	}
	return fromHost(s.host.Live.SubResource("ephemeralcontainers").Patch(ctx, result.Pod, patchFrom(announced)), changeNotAccepted)
}
