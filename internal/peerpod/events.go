package peerpod

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxQueuedEvents is the backlog beyond which events are dropped, so that none delays a pod's release.
const maxQueuedEvents = 1000

// podEventRecorder is an events.EventRecorder for pods. client-go's keeps each event in memory for up to twelve
// minutes to detect repeats. This one gives a repeat the same name, so the API server rejects it.
type podEventRecorder struct {
	client client.Client
	clock  clock.PassiveClock
	log    *slog.Logger
	queue  chan *eventsv1.Event
}

func newPodEventRecorder(c client.Client, clock clock.PassiveClock, log *slog.Logger) *podEventRecorder {
	return &podEventRecorder{client: c, clock: clock, log: log, queue: make(chan *eventsv1.Event, maxQueuedEvents)}
}

func (r *podEventRecorder) Eventf(regarding, _ runtime.Object, eventType, reason, action, format string, args ...any) {
	pod, note := regarding.(*corev1.Pod), fmt.Sprintf(format, args...)
	event := &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: fmt.Sprintf("narthex.%.16x", sha256.Sum256([]byte(string(pod.UID)+reason+note))),
		},
		Regarding:           corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		EventTime:           metav1.NewMicroTime(r.clock.Now()),
		ReportingController: "narthex",
		ReportingInstance:   "narthex",
		Type:                eventType,
		Reason:              reason,
		Action:              action,
		Note:                note,
	}
	select {
	case r.queue <- event:
	default:
	}
}

// Start writes the queued events until ctx ends.
func (r *podEventRecorder) Start(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-r.queue:
			if err := r.client.Create(ctx, event); client.IgnoreAlreadyExists(err) != nil && ctx.Err() == nil {
				r.log.Warn("could not write an event", "namespace", event.Namespace, "pod", event.Regarding.Name, "reason", event.Reason, "error", err)
			}
		}
	}
}
