package syncer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// eventRelay is a store that keeps nothing. An informer would hold every pod's events for
// the hour that the host does. Those that come during a gap in the watch are not passed on.
type eventRelay struct{ *Host }

func (r eventRelay) Add(event any) error       { return r.Update(event) }
func (eventRelay) Delete(any) error            { return nil }
func (eventRelay) Replace([]any, string) error { return nil }
func (eventRelay) Resync() error               { return nil }

// Update passes an event up. The tenant's recorder counts repeats and limits the rate.
func (r eventRelay) Update(object any) error {
	event := object.(*corev1.Event)
	pod := cached[corev1.Pod](r.stamped[podKind], event.InvolvedObject.Namespace, event.InvolvedObject.Name)
	if pod == nil {
		return nil
	}
	// Before a session syncs, its API server may be the wrong one.
	s, text := r.session(pod), translate.Event(event, pod)
	if s != nil && s.syncing.reached() && text != "" && translate.Owns(s.tenant.Tenant, pod) {
		s.events.Event(&corev1.ObjectReference{
			APIVersion: "v1", Kind: string(podKind), Namespace: pod.Annotations[translate.NamespaceAnnotation], Name: pod.Name,
			UID: translate.SourceUID(pod), FieldPath: event.InvolvedObject.FieldPath,
		}, event.Type, event.Reason, text)
	}
	return nil
}

func (h *Host) relayEvents(ctx context.Context) {
	all := cache.NewListWatchFromClient(h.Typed.CoreV1().RESTClient(), "events", metav1.NamespaceAll,
		fields.OneTermEqualSelector("involvedObject.kind", string(podKind)))
	// Only the version to watch from is wanted of the list.
	list := all.ListWithContextFunc
	all.ListWithContextFunc = func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		first, err := list(ctx, metav1.ListOptions{Limit: 1})
		if events, ok := first.(*corev1.EventList); ok {
			events.Continue = ""
		}
		return first, err
	}
	cache.NewReflector(withoutWatchList{all}, &corev1.Event{}, eventRelay{h}, 0).RunWithContext(ctx)
}

type withoutWatchList struct{ *cache.ListWatch }

func (withoutWatchList) IsWatchListSemanticsUnSupported() bool { return true }
