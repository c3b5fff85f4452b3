package steps

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/plugin"
)

// priorityClass forces spec.priorityClassName. The chain clears what the old class left behind.
type priorityClass struct{ class }

func (s *priorityClass) Mutate(ctx context.Context, req *plugin.Request, pod *corev1.Pod) error {
	unchosen, err := req.UnchosenPriorityClass(ctx)
	if err != nil {
		return err
	}
	chosen := func(name string) string {
		if name == unchosen {
			return ""
		}
		return name
	}
	pod.Spec.PriorityClassName, err = s.choose(req, specPath.Child("priorityClassName"),
		chosen(pod.Spec.PriorityClassName), chosen(req.Original.Spec.PriorityClassName))
	return err
}

func (s *priorityClass) CompileMutation(p plugin.Program) error {
	s.OnConflict.compile(chosenClass{p}, s.Name, specPath.Child("priorityClassName"), "spec", "priorityClassName")
	return nil
}

// chosenClass is a Program that treats the cluster's default priority class as unset, unless the pod's author named it.
type chosenClass struct{ plugin.Program }

func (p chosenClass) Get(path ...string) string      { return p.chosen(p.Program.Get(path...)) }
func (p chosenClass) Original(path ...string) string { return p.chosen(p.Program.Original(path...)) }

func (p chosenClass) chosen(name string) string {
	return p.Let(fmt.Sprintf("%[1]s == %[2]s ? dyn(null) : %[1]s", name, p.UnchosenPriorityClass()))
}
