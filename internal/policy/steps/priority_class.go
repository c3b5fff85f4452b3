package steps

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/plugin"
)

// priorityClass forces spec.priorityClassName. The chain clears what the old class left behind.
type priorityClass struct{ class }

func (s *priorityClass) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	name, err := s.choose(req, specPath.Child("priorityClassName"), pod.Spec.PriorityClassName, req.Original.Spec.PriorityClassName)
	pod.Spec.PriorityClassName = name
	return err
}

func (s *priorityClass) CompileMutation(p plugin.Program) error {
	s.OnConflict.compile(p, s.Name, specPath.Child("priorityClassName"), "spec", "priorityClassName")
	return nil
}
