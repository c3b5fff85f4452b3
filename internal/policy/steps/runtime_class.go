package steps

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/plugin"
)

// runtimeClass forces spec.runtimeClassName. The chain clears what the old class left behind.
type runtimeClass struct{ class }

func (s *runtimeClass) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	name, err := s.choose(req, specPath.Child("runtimeClassName"),
		ptr.Deref(pod.Spec.RuntimeClassName, ""), ptr.Deref(req.Original.Spec.RuntimeClassName, ""))
	pod.Spec.RuntimeClassName = &name
	return err
}

func (s *runtimeClass) CompileMutation(p plugin.Program) error {
	s.OnConflict.compile(p, s.Name, specPath.Child("runtimeClassName"), "spec", "runtimeClassName")
	return nil
}
