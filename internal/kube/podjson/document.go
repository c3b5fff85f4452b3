package podjson

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"sync"

	"github.com/go-json-experiment/json"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
)

// Document is a pod together with the JSON that it was read from.
type Document struct {
	// Pod is the typed view. Edits are made to copies of it.
	Pod *corev1.Pod

	managed []metav1.ManagedFieldsEntry
	tree    func() (map[string]any, error)
	unknown func() []typedjson.Unknown
}

// Decode reads a pod. Its error is a [MismatchError] if a value has the wrong type.
func Decode(data []byte) (*Document, error) {
	podType := reflect.TypeFor[corev1.Pod]()
	doc := &Document{}
	if err := json.Unmarshal(data, &doc.Pod); err != nil {
		if _, mismatched := typedjson.Inspect(data, podType, nil); len(mismatched) > 0 {
			return nil, MismatchError(mismatched)
		}
		return nil, fmt.Errorf("decoding the pod: %w", err)
	}
	if doc.Pod == nil {
		return nil, errors.New("decoding the pod: it is null")
	}
	// managedFields is large, and no step should read or edit it.
	doc.managed, doc.Pod.ManagedFields = doc.Pod.ManagedFields, nil
	// Most requests need neither of these, and each costs another pass over data.
	doc.tree = sync.OnceValues(func() (map[string]any, error) {
		var tree map[string]any
		err := utiljson.Unmarshal(data, &tree)
		return tree, err
	})
	doc.unknown = sync.OnceValue(func() []typedjson.Unknown {
		if json.Unmarshal(data, &corev1.Pod{}, json.RejectUnknownMembers(true)) == nil {
			return nil
		}
		unknown, _ := typedjson.Inspect(data, podType, nil)
		return unknown
	})
	return doc, nil
}

// Of returns the document of a pod that was never JSON, and so has no unknown fields.
func Of(pod *corev1.Pod) *Document {
	return &Document{
		Pod: pod, unknown: func() []typedjson.Unknown { return nil },
		tree: sync.OnceValues(func() (map[string]any, error) { return runtime.DefaultUnstructuredConverter.ToUnstructured(pod) }),
	}
}

// IsManaged reports whether a client wrote a field, according to managedFields. The API server
// records that before admission, so fields that admission sets are not included.
func (d *Document) IsManaged(path ...string) bool {
	keys := make([]string, len(path))
	for i, name := range path {
		keys[i] = "f:" + name
	}
	return slices.ContainsFunc(d.managed, func(entry metav1.ManagedFieldsEntry) bool {
		var fields map[string]any
		data, err := json.Marshal(entry.FieldsV1)
		return err == nil && json.Unmarshal(data, &fields) == nil && find(fields, keys) != nil
	})
}

// Edits returns the changes that turn the document's JSON into edited, in the
// order in which they must be made.
func (d *Document) Edits(edited *corev1.Pod) []Change {
	return withoutRemovedDefaults(&differ{inSource: d.inSource}, d.Pod, edited)
}

func (d *Document) inSource(path []string) bool {
	tree, err := d.tree()
	return err == nil && find(tree, path) != nil
}

// Patch returns Edits as a JSON patch, or nil if there are none.
func (d *Document) Patch(edited *corev1.Pod) ([]byte, error) {
	return encodePatch(d.Edits(edited))
}

// Object returns edited as the API server would write it, with the document's
// unknown fields in their places.
func (d *Document) Object(edited *corev1.Pod) (map[string]any, error) {
	if len(d.unknown()) == 0 {
		return runtime.DefaultUnstructuredConverter.ToUnstructured(edited)
	}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(d.Pod)
	if err != nil {
		return nil, err
	}
	for _, member := range d.unknown() {
		last := len(member.Path) - 1
		if parent, ok := find(object, member.Path[:last]).(map[string]any); ok {
			parent[member.Path[last]] = member.Value
		}
	}
	data, err := utiljson.Marshal(object)
	if err != nil {
		return nil, err
	}
	if data, err = applyChanges(data, d.Edits(edited)); err != nil {
		return nil, err
	}
	object = nil
	err = utiljson.Unmarshal(data, &object)
	return object, err
}

func find(node any, path []string) any {
	for _, step := range path {
		switch parent := node.(type) {
		case map[string]any:
			node = parent[step]
		case []any:
			i, err := strconv.Atoi(step)
			if err != nil || i >= len(parent) {
				return nil
			}
			node = parent[i]
		default:
			return nil
		}
	}
	return node
}

// MismatchError lists the values that a pod's fields cannot hold.
type MismatchError field.ErrorList

func (e MismatchError) Error() string { return field.ErrorList(e).ToAggregate().Error() }
