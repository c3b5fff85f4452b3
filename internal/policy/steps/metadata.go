package steps

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// metadata forces labels and annotations.
type metadata struct {
	Labels      map[string]plugin.Value `json:"labels"`
	Annotations map[string]plugin.Value `json:"annotations"`
	OnConflict  onConflict              `json:"onConflict"`
}

func (s *metadata) Load(with *field.Path) field.ErrorList {
	if len(s.Labels)+len(s.Annotations) == 0 {
		return field.ErrorList{field.Required(with, "give labels or annotations")}
	}
	return slices.Concat(
		validEntries(with.Child("labels"), s.Labels, validation.IsValidLabelValue),
		validEntries(with.Child("annotations"), s.Annotations, nil),
		s.OnConflict.validate(with))
}

func (s *metadata) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	at := field.NewPath("metadata")
	return errors.Join(
		s.OnConflict.forceEntries(req, at.Child("labels"), s.Labels, &pod.Labels, req.Original.Labels),
		s.OnConflict.forceEntries(req, at.Child("annotations"), s.Annotations, &pod.Annotations, req.Original.Annotations))
}

func (s *metadata) CompileMutation(p plugin.Program) error {
	s.OnConflict.compileEntries(p, s.Labels, "metadata", "labels")
	s.OnConflict.compileEntries(p, s.Annotations, "metadata", "annotations")
	return nil
}
