package syncer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// newRecorder records events in the tenant until ctx ends. It counts repeated events and limits their rate.
func newRecorder(ctx context.Context, tenant Client) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(eventSink{ctx: ctx, client: tenant})
	return broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "narthex"})
}

// eventSink writes through the session's client. client-go's own sink could still write after the session has stopped.
type eventSink struct {
	ctx    context.Context
	client Client
}

func (s eventSink) Create(event *corev1.Event) (*corev1.Event, error) {
	event = event.DeepCopy()
	return event, s.client.Create(s.ctx, event)
}

func (s eventSink) Update(event *corev1.Event) (*corev1.Event, error) {
	event = event.DeepCopy()
	return event, s.client.Update(s.ctx, event)
}

func (s eventSink) Patch(event *corev1.Event, patch []byte) (*corev1.Event, error) {
	event = event.DeepCopy()
	return event, s.client.Patch(s.ctx, event, client.RawPatch(types.StrategicMergePatchType, patch))
}

// reference identifies one of the tenant's objects in an event.
func (e *Engine) reference(k Key, uid types.UID) *corev1.ObjectReference {
	version, kind := e.Cache.resources[k.Kind].groupVersionKind().ToAPIVersionAndKind()
	return &corev1.ObjectReference{APIVersion: version, Kind: kind, Namespace: k.Namespace, Name: k.Name, UID: uid}
}

// relayEvent passes a host event on to the tenant, if it is about one of the tenant's objects.
func (e *Engine) relayEvent(kind translate.Kind, event *corev1.Event) {
	informer := e.Cache.hostInformers[kind]
	if informer == nil || !e.syncing.reached() { // until then the API server may be another tenant's
		return
	}
	host := informer.get(event.InvolvedObject.Namespace, event.InvolvedObject.Name)
	if host == nil || !e.Cache.Owns(kind, host) {
		return
	}
	if message := e.Cache.resources[kind].TranslateEvent(event, host); message != "" {
		about := e.reference(e.Cache.keyOf(kind, host), translate.SourceUID(host))
		about.FieldPath = event.InvolvedObject.FieldPath
		e.Events.Event(about, event.Type, event.Reason, message)
	}
}

// eventRelay watches the host's events about one kind. Events have no labels, so one watch serves all tenants.
// It is a store that keeps nothing, where an informer would keep every event for as long as the host does.
// Events that occur during a gap in the watch are therefore not passed on.
type eventRelay struct {
	host    *Host
	kind    translate.Kind
	apiKind string
}

func (r eventRelay) Add(event any) error       { return r.Update(event) }
func (eventRelay) Delete(any) error            { return nil }
func (eventRelay) Replace([]any, string) error { return nil }
func (eventRelay) Resync() error               { return nil }

func (r eventRelay) Update(event any) error {
	r.host.forEachEngine(func(e *Engine) { e.relayEvent(r.kind, event.(*corev1.Event)) })
	return nil
}

func (r eventRelay) run(ctx context.Context) {
	q := query{client: r.host.Live, kind: corev1.SchemeGroupVersion.WithKind("Event"), fields: "involvedObject.kind=" + r.apiKind}
	source := &cache.ListWatch{
		// The list is needed only for the resource version to watch from.
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			first, err := q.list(ctx, metav1.ListOptions{Limit: 1})
			first.SetContinue("")
			return first, err
		},
		WatchFuncWithContext: q.watch,
	}
	cache.NewReflector(withoutWatchList{source}, &corev1.Event{}, r, 0).RunWithContext(ctx)
}

// withoutWatchList keeps a reflector from streaming all existing objects.
type withoutWatchList struct{ *cache.ListWatch }

func (withoutWatchList) IsWatchListSemanticsUnSupported() bool { return true }
