package admission

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/policy"
)

const (
	// These let a burst of pods share one read, while memory stays the same however many workloads there are.
	maxCachedSelectors = 512
	selectorLifetime   = 30 * time.Second
)

// podControllers reads the workloads that make pods, and reports to them.
type podControllers struct {
	live      client.Reader
	events    events.EventRecorder
	selectors *cache.LRUExpireCache
}

func newPodControllers(live client.Reader, recorder events.EventRecorder, clock cache.Clock) *podControllers {
	return &podControllers{live: live, events: recorder, selectors: cache.NewLRUExpireCacheWithClock(maxCachedSelectors, clock)}
}

type selectorLookup struct {
	selector labels.Selector
	err      error
}

func (c *podControllers) Selector(ctx context.Context, owner corev1.ObjectReference) (labels.Selector, error) {
	if cached, found := c.selectors.Get(owner); found {
		lookup, _ := cached.(selectorLookup)
		return lookup.selector, lookup.err
	}
	selector, err := c.readSelector(ctx, owner)
	if err == nil || apierrors.IsForbidden(err) {
		c.selectors.Add(owner, selectorLookup{selector, err}, selectorLifetime)
	}
	return selector, err
}

func (c *podControllers) readSelector(ctx context.Context, owner corev1.ObjectReference) (labels.Selector, error) {
	if owner.APIVersion == "v1" && owner.Kind == "Node" {
		return labels.Everything(), nil // a kubelet finds its mirror pods by name
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(owner.GroupVersionKind())
	if err := c.live.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: owner.Name}, object); err != nil {
		return nil, fmt.Errorf("reading the pod's controller: %w", err)
	}
	declared, _, _ := unstructured.NestedFieldNoCopy(object.Object, "spec", "selector")
	data, err := json.Marshal(declared)
	if err != nil {
		return nil, err
	}
	selector, err := policy.ParseSelector(data)
	if err != nil || selector.Empty() {
		// It may still find its pods by labels, in its own code.
		return nil, fmt.Errorf("%s %s has no label selector in spec.selector", owner.Kind, owner.Name)
	}
	return selector, nil
}

func (c *podControllers) ReportRefusal(owner corev1.ObjectReference, message string) {
	object := &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: owner.APIVersion, Kind: owner.Kind},
		ObjectMeta: metav1.ObjectMeta{Namespace: owner.Namespace, Name: owner.Name, UID: owner.UID},
	}
	c.events.Eventf(object, nil, corev1.EventTypeWarning, "PodRefused", "CreatePod", "%s", truncate(message, maxEventNote))
}
