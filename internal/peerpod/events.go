package peerpod

import (
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// mostUnsent is the point from which events are dropped, so that none holds up a release.
const mostUnsent = 1000

// podEvents is an events.EventRecorder for pods. client-go's keeps each event for up to twelve
// minutes, in case it recurs. Here a repeat has the same name, and the API server turns it away.
type podEvents chan *eventsv1.Event

func (p podEvents) Eventf(regarding, _ runtime.Object, kind, reason, action, format string, args ...any) {
	pod, note := regarding.(*corev1.Pod), fmt.Sprintf(format, args...)
	select {
	case p <- &eventsv1.Event{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: fmt.Sprintf("narthex.%.16x", sha256.Sum256([]byte(string(pod.UID)+reason+note))),
		},
		Regarding:           corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		EventTime:           metav1.NowMicro(),
		ReportingController: "narthex",
		ReportingInstance:   "narthex",
		Type:                kind,
		Reason:              reason,
		Action:              action,
		Note:                note,
	}:
	default:
	}
}

func (l *leader) sendEvents(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case event := <-l.events:
			if err := l.live.Create(ctx, event); client.IgnoreAlreadyExists(err) != nil && ctx.Err() == nil {
				l.log.Warn("could not write an event",
					"namespace", event.Namespace, "pod", event.Regarding.Name, "reason", event.Reason, "error", err)
			}
		}
	}
}
