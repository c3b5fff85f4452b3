package syncer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// podNotes is what is remembered under one pod's name.
type podNotes struct {
	// sent is the tenant pod for which something was written to the host, which its cache may not show yet.
	sent types.UID
	// admitting is the tenant pod whose ConfigMaps and Secrets are being copied.
	admitting types.UID
	// refused is why the pod was last kept off the host, if that spares work on the next try.
	refused *podRefusal
	// final is the host pod as it was deleted.
	final *corev1.Pod
	// renewAt is when the tokens of the pod tokensOf are due.
	tokensOf types.UID
	renewAt  time.Time
	// tokensVersion is the resource version of their Secret.
	tokensVersion string
}

func (s *Session) syncPod(ctx context.Context, k key) error {
	if err := s.stillOverQuota(k); err != nil {
		return err
	}
	source, err := s.sourcePod(ctx, k)
	if err != nil {
		return err
	}
	host, err := s.hostPod(ctx, k, source)
	switch {
	case err != nil:
		return err
	case host != nil && !s.owns(podKind, host) && source == nil:
		return nil
	case host != nil && !s.owns(podKind, host):
		return s.refusePod(ctx, source, translate.Refusal("that name is not available"))
	case host != nil && (source == nil || source.UID != translate.SourceUID(host)):
		return s.removeOrphan(ctx, k, host, &corev1.Pod{}) // with its usual grace, since its containers are running
	case host != nil:
		return s.follow(ctx, k, source, host)
	default:
		return s.syncAbsent(ctx, k, source)
	}
}

// syncAbsent is for a name that has no pod on the host. source may be nil.
func (s *Session) syncAbsent(ctx context.Context, k key, source *corev1.Pod) error {
	notes := s.pods.get(k)
	if source == nil || notes.sent != "" && notes.sent != source.UID ||
		notes.final != nil && translate.SourceUID(notes.final) != source.UID {
		if err := s.forget(ctx, k, notes); err != nil || source == nil {
			return err
		}
		notes = podNotes{}
	}
	if wasPlaced(source) || source.DeletionTimestamp != nil || translate.Finished(source) ||
		notes.final != nil && notes.final.Spec.NodeName != "" {
		return s.end(ctx, k, source, notes)
	}
	return s.refusePod(ctx, source, s.create(ctx, k, source))
}

// hostPod asks the API server wherever a wrong "absent" would do harm.
func (s *Session) hostPod(ctx context.Context, k key, source *corev1.Pod) (*corev1.Pod, error) {
	at := client.ObjectKey{Namespace: s.tenant.HostNamespace(k.namespace), Name: k.name}
	host := cached[corev1.Pod](s.host.stamped[podKind], at.Namespace, at.Name)
	if host != nil || s.pods.get(k).sent == "" && (source == nil || source.Spec.NodeName == "") {
		return host, nil
	}
	host = &corev1.Pod{}
	if err := s.host.Live.Get(ctx, at, host); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return host, nil
}

// wasPlaced tells a bound pod from one whose author wrote a node's name.
func wasPlaced(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodScheduled && c.Status == corev1.ConditionTrue
	})
}

// forget clears up after a host pod that is gone.
func (s *Session) forget(ctx context.Context, k key, notes podNotes) error {
	uids := []types.UID{notes.sent}
	if notes.final != nil {
		uids = append(uids, translate.SourceUID(notes.final))
	}
	for _, uid := range slices.Compact(uids) {
		if err := s.deleteTokens(ctx, k.namespace, uid); err != nil {
			return err
		}
	}
	s.quota.release(k)
	s.pods.delete(k)
	return nil
}

// end is for a tenant pod that has no host pod and must not get another.
func (s *Session) end(ctx context.Context, k key, source *corev1.Pod, notes podNotes) error {
	if !translate.Finished(source) || source.DeletionTimestamp != nil {
		notes.sent = source.UID // an earlier session may have made its tokens
	}
	if !translate.Finished(source) {
		ended := source.DeepCopy()
		ended.Status = translate.Ended(source, notes.final)
		if err := s.live.Status().Update(ctx, ended); err != nil {
			return client.IgnoreNotFound(err)
		}
		if source.DeletionTimestamp == nil && ended.Status.Phase == corev1.PodSucceeded {
			return s.forget(ctx, k, notes)
		}
	}
	// The condition stands for "lost" if this process dies before the deletion.
	lost := !translate.Finished(source) ||
		slices.ContainsFunc(source.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == translate.LostReason })
	if source.DeletionTimestamp == nil && lost || ptr.Deref(source.DeletionGracePeriodSeconds, 0) > 0 {
		if err := s.deleteInTenant(ctx, source, client.GracePeriodSeconds(0)); err != nil {
			return err
		}
	}
	return s.forget(ctx, k, notes)
}

// follow is for a pod that exists on both sides. Deletion comes first, and depends on nothing else.
func (s *Session) follow(ctx context.Context, k key, source, host *corev1.Pod) error {
	if translate.Finished(host) {
		s.quota.releaseAllButBytes(k)
	}
	if source.DeletionTimestamp != nil {
		// A grace of zero is a forced deletion, which does not stop the containers any sooner.
		grace := s.tenant.Grace(cmp.Or(ptr.Deref(source.DeletionGracePeriodSeconds, 0),
			ptr.Deref(host.Spec.TerminationGracePeriodSeconds, 0)))
		if host.DeletionTimestamp == nil || grace < ptr.Deref(host.DeletionGracePeriodSeconds, 0) {
			if err := deleteExactly(ctx, s.host.Live, host, client.GracePeriodSeconds(grace)); err != nil {
				return err
			}
		}
		return s.report(ctx, source, host)
	}
	switch node := host.Spec.NodeName; {
	case source.Spec.NodeName != "" && source.Spec.NodeName != node:
		return s.deleteIfMisplaced(ctx, source, host)
	case source.Spec.NodeName == "" && node != "":
		return s.bind(ctx, source, node) // the watch brings the bound pod
	}
	if err := s.report(ctx, source, host); err != nil {
		return err
	}
	switch {
	case translate.Finished(host):
		return nil
	case host.DeletionTimestamp == nil:
		return s.carryDown(ctx, k, source, host)
	case source.Spec.NodeName != "":
		return s.deleteInTenant(ctx, source)
	default:
		return nil // it never ran, and gets another try
	}
}

// deleteIfMisplaced is for a pod that the tenant has bound itself. A binding is for good.
func (s *Session) deleteIfMisplaced(ctx context.Context, source, host *corev1.Pod) error {
	now := &corev1.Pod{}
	if err := s.host.Live.Get(ctx, client.ObjectKeyFromObject(host), now); err != nil || now.Spec.NodeName == source.Spec.NodeName {
		return client.IgnoreNotFound(err)
	}
	return s.deleteInTenant(ctx, source)
}

func (s *Session) bind(ctx context.Context, source *corev1.Pod, node string) error {
	s.placing.RLock()
	defer s.placing.RUnlock()
	s.idleSince.delete(node)
	if err := s.publishNode(ctx, node); err != nil {
		return err
	}
	err := s.live.SubResource("binding").Create(ctx, source.DeepCopy(), &corev1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: source.Namespace, Name: source.Name, UID: source.UID},
		Target:     corev1.ObjectReference{Kind: "Node", Name: node},
	})
	if apierrors.IsConflict(err) {
		return nil // it is bound, or is another pod
	}
	return client.IgnoreNotFound(err)
}

// report writes under the cached version, so a stale status never overwrites a newer one.
func (s *Session) report(ctx context.Context, source, host *corev1.Pod) error {
	shown := source.DeepCopy()
	shown.Status = translate.Status(source, host)
	if !equality.Semantic.DeepEqual(shown.Status, source.Status) {
		if err := s.live.Status().Update(ctx, shown); err != nil {
			return client.IgnoreNotFound(err)
		}
	}
	before := shown.DeepCopy()
	shown.Labels = s.tenant.Transparent(shown.Labels, host.Labels)
	shown.Annotations = s.tenant.Transparent(shown.Annotations, host.Annotations)
	if maps.Equal(before.Labels, shown.Labels) && maps.Equal(before.Annotations, shown.Annotations) {
		return nil
	}
	return client.IgnoreNotFound(s.live.Patch(ctx, shown, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})))
}

// refusePod leaves the pod pending: a failed one would be replaced without end.
func (s *Session) refusePod(ctx context.Context, source *corev1.Pod, cause error) error {
	text, marked := safeText(cause), source.DeepCopy()
	if text == "" {
		return cause
	}
	translate.SetCondition(&marked.Status, corev1.PodCondition{
		Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: refusedReason, Message: text, LastTransitionTime: metav1.Now(),
	})
	if !equality.Semantic.DeepEqual(marked.Status, source.Status) {
		_ = s.live.Status().Update(ctx, marked) // the refusal is retried, and this with it
	}
	return cause
}
