package steps

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// nodeSelector forces entries of spec.nodeSelector. It does so for a pod with
// nodeName too: that pod skips the scheduler, but the kubelet checks the selector.
type nodeSelector struct {
	Labels     map[string]plugin.Value `json:"labels"`
	OnConflict onConflict              `json:"onConflict"`
}

func (s *nodeSelector) Load(with *field.Path) field.ErrorList {
	if len(s.Labels) == 0 {
		return field.ErrorList{field.Required(with.Child("labels"), "")}
	}
	return append(validEntries(with.Child("labels"), s.Labels, validation.IsValidLabelValue), s.OnConflict.validate(with)...)
}

func (s *nodeSelector) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	return s.OnConflict.forceEntries(req, specPath.Child("nodeSelector"), s.Labels, &pod.Spec.NodeSelector, req.Original.Spec.NodeSelector)
}

func (s *nodeSelector) CompileMutation(p plugin.Program) error {
	s.OnConflict.compileEntries(p, s.Labels, "spec", "nodeSelector")
	return nil
}
