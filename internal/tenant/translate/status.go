package translate

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The host's messages may name hidden containers, volumes, images, node labels or policies.
// So the tenant sees only these conditions and reasons, with these fixed messages.
var (
	hostConditions = map[corev1.PodConditionType]string{
		corev1.PodScheduled: "The pod is waiting for a node.", corev1.PodInitialized: "The pod is initializing.",
		corev1.ContainersReady: "The pod's containers are not all ready.", corev1.PodReady: "The pod is not ready.",
		corev1.PodReadyToStartContainers: "", corev1.DisruptionTarget: "", corev1.PodResizePending: "", corev1.PodResizeInProgress: "",
	}
	podReasons = map[string]string{
		"Evicted":          "The pod was evicted from its node.",
		"DeadlineExceeded": "The pod was active for longer than its deadline.",
		"Terminated":       "The pod's node shut down.",
	}
)

// ownsCondition reports whether the tenant may set a condition of this type on the host's pod.
func (t *Tenant) ownsCondition(kind corev1.PodConditionType) bool {
	_, builtIn := hostConditions[kind]
	return !builtIn && t.copiesKey(string(kind))
}

// Finished reports whether a pod has reached a phase that it cannot leave.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// PodStatus returns source's status, updated with what the tenant may know of the host's pod.
func PodStatus(source, host *corev1.Pod) corev1.PodStatus {
	record, from, status := RecordOf(host), host.Status.DeepCopy(), *source.Status.DeepCopy()
	status.Phase = from.Phase
	status.StartTime = from.StartTime
	status.PodIP = from.PodIP
	status.PodIPs = from.PodIPs
	status.HostIP = from.HostIP
	status.HostIPs = from.HostIPs
	status.Reason, status.Message = "", podReasons[from.Reason]
	if status.Message != "" {
		status.Reason = from.Reason
	}
	status.InitContainerStatuses = containerStatuses(source, host, record, from.InitContainerStatuses)
	status.ContainerStatuses = containerStatuses(source, host, record, from.ContainerStatuses)
	status.EphemeralContainerStatuses = containerStatuses(source, host, record, from.EphemeralContainerStatuses)
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool {
		temporary := c.Type == corev1.PodResizePending || c.Type == corev1.PodResizeInProgress
		return temporary && !slices.ContainsFunc(from.Conditions, func(still corev1.PodCondition) bool { return still.Type == c.Type })
	})
	for _, c := range from.Conditions {
		message, shown := hostConditions[c.Type]
		// In the tenant, only the binding sets PodScheduled to true, and it then stays true.
		if !shown || c.Type == corev1.PodScheduled && (c.Status == corev1.ConditionTrue || source.Spec.NodeName != "") {
			continue
		}
		c.ObservedGeneration, c.Message = 0, ""
		if c.Status == corev1.ConditionFalse {
			c.Message = message
		}
		switch {
		case c.Type == corev1.PodScheduled:
			c.Reason = corev1.PodReasonUnschedulable
		case c.Reason == "ReadinessGatesNotReady" && len(source.Spec.ReadinessGates) == 0:
			c.Reason = "ContainersNotReady"
		}
		SetCondition(&status, c)
	}
	if Finished(source) {
		status.Phase = source.Status.Phase
	}
	return status
}

// SetCondition adds or replaces a condition. It keeps the times of one whose status has not changed.
func SetCondition(status *corev1.PodStatus, c corev1.PodCondition) {
	i := slices.IndexFunc(status.Conditions, func(have corev1.PodCondition) bool { return have.Type == c.Type })
	if i < 0 {
		status.Conditions = append(status.Conditions, c)
		return
	}
	if have := status.Conditions[i]; have.Status == c.Status {
		c.LastTransitionTime = have.LastTransitionTime
		c.LastProbeTime = have.LastProbeTime
		c.ObservedGeneration = have.ObservedGeneration
	}
	status.Conditions[i] = c
}

func containerStatuses(source, host *corev1.Pod, record Record, all []corev1.ContainerStatus) (shown []corev1.ContainerStatus) {
	for _, from := range all {
		own, onHost := containerNamed(source, from.Name), containerNamed(host, from.Name)
		if own == nil || onHost == nil || !record.Shows(from.Name) {
			continue
		}
		s := corev1.ContainerStatus{
			Name:                 from.Name,
			Image:                own.Image,
			ContainerID:          from.ContainerID,
			Ready:                from.Ready,
			Started:              from.Started,
			RestartCount:         from.RestartCount,
			State:                containerState(from.State),
			LastTerminationState: containerState(from.LastTerminationState),
		}
		if onHost.Image == own.Image {
			s.Image, s.ImageID = from.Image, from.ImageID
		}
		if equality.Semantic.DeepEqual(onHost.Resources, own.Resources) {
			s.Resources, s.AllocatedResources = from.Resources, from.AllocatedResources
		}
		for _, mount := range from.VolumeMounts {
			if slices.ContainsFunc(own.VolumeMounts,
				func(m corev1.VolumeMount) bool { return m.Name == mount.Name && m.MountPath == mount.MountPath }) {
				s.VolumeMounts = append(s.VolumeMounts, mount)
			}
		}
		shown = append(shown, s)
	}
	return shown
}

// containerState removes every message but one that the container wrote itself.
func containerState(state corev1.ContainerState) corev1.ContainerState {
	if state.Waiting != nil {
		state.Waiting.Message = ""
	}
	if ended := state.Terminated; ended != nil && !slices.Contains([]string{"Completed", "Error", "OOMKilled"}, ended.Reason) {
		ended.Message = ""
	}
	return state
}

// LostReason marks a tenant's pod whose host pod was deleted by someone other than the tenant.
const LostReason = "LostOnHost"

// FinalPodStatus returns the last status of a pod that is gone from the host. final is the host
// pod as it was deleted, or nil if the deletion was not seen.
func FinalPodStatus(source, final *corev1.Pod, now time.Time) corev1.PodStatus {
	status := *source.Status.DeepCopy()
	if final != nil {
		status = PodStatus(source, final)
	}
	if status.Phase == corev1.PodSucceeded || status.Phase == corev1.PodFailed {
		return status
	}
	status.Phase = corev1.PodFailed
	if source.DeletionTimestamp == nil {
		// A Job's failure policy can tell this from a fault of the pod's own.
		SetCondition(&status, corev1.PodCondition{
			Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: LostReason, LastTransitionTime: metav1.NewTime(now),
		})
	}
	SetCondition(&status, corev1.PodCondition{
		Type: corev1.PodReady, Status: corev1.ConditionFalse, Reason: "PodFailed", LastTransitionTime: metav1.NewTime(now),
	})
	return status
}

// ChangedReadinessGates returns the conditions of the tenant's readiness gates that the host's pod does not have yet.
func (t *Tenant) ChangedReadinessGates(source, host *corev1.Pod) (changed []corev1.PodCondition) {
	for _, c := range source.Status.Conditions {
		gate := corev1.PodReadinessGate{ConditionType: c.Type}
		if slices.Contains(source.Spec.ReadinessGates, gate) && slices.Contains(host.Spec.ReadinessGates, gate) &&
			t.ownsCondition(c.Type) &&
			!slices.ContainsFunc(host.Status.Conditions,
				func(have corev1.PodCondition) bool { return have.Type == c.Type && have.Status == c.Status }) {
			changed = append(changed, corev1.PodCondition{Type: c.Type, Status: c.Status, LastTransitionTime: c.LastTransitionTime})
		}
	}
	return changed
}
