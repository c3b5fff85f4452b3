package translate

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// The tenant sees only events with these reasons, and gets these fixed messages in place of the host's.
var (
	podEvents = map[string]string{
		"Scheduled":              "The pod was assigned to a node.",
		"FailedScheduling":       "No node can take the pod for now.",
		"FailedMount":            "A volume could not be mounted yet.",
		"FailedAttachVolume":     "A volume could not be attached yet.",
		"FailedCreatePodSandBox": "The pod's sandbox could not be created yet.",
		"Evicted":                "The pod was evicted from its node.",
		"Preempted":              "The pod was preempted.",
	}
	containerEvents = map[string]string{
		"Pulling":   "Pulling the image of container %s.",
		"Pulled":    "The image of container %s is on the node.",
		"Created":   "Created container %s.",
		"Started":   "Started container %s.",
		"Killing":   "Stopping container %s.",
		"BackOff":   "Backing off from container %s.",
		"Failed":    "Container %s could not be pulled or started.",
		"Unhealthy": "A probe of container %s failed.",
	}
)

// PodEvent returns the message that the tenant gets for an event about a host pod, or "" if the event is hidden.
func PodEvent(event *corev1.Event, host *corev1.Pod) string {
	_, name, aboutContainer := strings.Cut(strings.TrimSuffix(event.InvolvedObject.FieldPath, "}"), "{")
	switch format := containerEvents[event.Reason]; {
	case event.InvolvedObject.UID != host.UID:
		return ""
	case !aboutContainer:
		return podEvents[event.Reason]
	case format != "" && RecordOf(host).Shows(name):
		return fmt.Sprintf(format, name)
	default:
		return ""
	}
}
