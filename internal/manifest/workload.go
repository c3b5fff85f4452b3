package manifest

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
)

// maxPodSize is the API server's limit for a request.
const maxPodSize = 3 << 20

var templatePaths = map[schema.GroupKind][]string{
	{Kind: "Pod"}:                        {},
	{Kind: "PodTemplate"}:                {"template"},
	{Kind: "ReplicationController"}:      {"spec", "template"},
	{Group: "apps", Kind: "Deployment"}:  {"spec", "template"},
	{Group: "apps", Kind: "ReplicaSet"}:  {"spec", "template"},
	{Group: "apps", Kind: "StatefulSet"}: {"spec", "template"},
	{Group: "apps", Kind: "DaemonSet"}:   {"spec", "template"},
	{Group: "batch", Kind: "Job"}:        {"spec", "template"},
	{Group: "batch", Kind: "CronJob"}:    {"spec", "jobTemplate", "spec", "template"},
}

// Workload is a Pod, or a built-in object with a pod template.
type Workload struct {
	*Object
	template []string
}

// AsWorkload returns o as a Workload, if it is one.
func (o *Object) AsWorkload() (Workload, bool) {
	path, ok := templatePaths[o.GroupKind()]
	return Workload{Object: o, template: path}, ok
}

// Field turns a field of the pod into one of the workload.
func (w Workload) Field(podField string) string {
	return strings.Trim(strings.Join(w.template, ".")+"."+podField, ".")
}

// Pod reads the pod, or the template as a pod.
func (w Workload) Pod() (*podjson.Document, error) {
	if spec := slices.Concat(w.template, []string{"spec"}); !w.Has(spec...) {
		return nil, w.Missing(spec...)
	}
	data, err := w.JSON(w.template...)
	if err != nil {
		return nil, err
	}
	if len(data) > maxPodSize {
		return nil, w.Position(w.Field("")).Errorf("%s: the pod passes the API server's limit of %d MiB", w, maxPodSize>>20)
	}
	pod, err := podjson.Decode(data)
	if mismatches, ok := errors.AsType[podjson.MismatchError](err); ok {
		for _, mismatch := range mismatches {
			mismatch.Field = w.Field(mismatch.Field)
		}
		return nil, w.FieldErrors(field.ErrorList(mismatches))
	}
	if err != nil {
		return nil, w.Position(w.Field("")).Errorf("%s: %v", w, err)
	}
	if len(pod.Pod.Spec.Containers) == 0 {
		return nil, w.Missing(slices.Concat(w.template, []string{"spec", "containers"})...)
	}
	return pod, nil
}

// Edit makes the changes to the pod or template.
func (w Workload) Edit(changes []podjson.Change) error {
	for _, change := range changes {
		if err := w.edit(slices.Concat(w.template, change.Path), change); err != nil {
			return err
		}
	}
	return nil
}

func (w Workload) edit(path []string, change podjson.Change) error {
	switch change.Kind {
	case podjson.Removed:
		return w.Remove(path)
	case podjson.Moved:
		return w.Move(path, change.From)
	default:
		value, err := change.Value()
		if err != nil {
			return err
		}
		return w.write(path, value, change.Kind == podjson.Added)
	}
}

// TemplatePath returns where the pod template is. It is empty for a Pod.
func (w Workload) TemplatePath() []string { return slices.Clone(w.template) }
