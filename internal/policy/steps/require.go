package steps

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/cel-go/cel"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// require refuses the pods for which a CEL expression is not true.
type require struct {
	Expression string `json:"expression"`
	Message    string `json:"message"`
	Field      string `json:"field"`

	compiled *expression
}

func (s *require) Load(with *field.Path) (errs field.ErrorList) {
	s.compiled, errs = compile(with.Child("expression"), s.Expression, cel.BoolType)
	if strings.TrimSpace(s.Message) == "" {
		errs = append(errs, field.Required(with.Child("message"), "tell the pod's author what to change"))
	}
	return errs
}

func (s *require) Check(ctx context.Context, req *plugin.Request, pod *corev1.Pod) error {
	var at *field.Path
	if s.Field != "" {
		at = field.NewPath(s.Field)
	}
	if req.Operation == plugin.AddEphemeralContainers {
		// Earlier debug containers were judged when they were added.
		pod = pod.DeepCopy()
		pod.Spec.EphemeralContainers = plugin.NewEphemeralContainers(req.Old, pod)
		// Naming the container keeps an older breach of this rule from excusing it.
		if len(pod.Spec.EphemeralContainers) > 0 && strings.Contains(s.Expression, "ephemeralContainers") {
			at = specPath.Child("ephemeralContainers").Key(pod.Spec.EphemeralContainers[0].Name)
		}
	}
	object, err := req.Object(pod)
	if err != nil {
		return err
	}
	value, err := s.compiled.evaluate(ctx, req, object, at)
	if err != nil {
		return err
	}
	met, isBool := value.Value().(bool)
	switch {
	case !isBool:
		return fmt.Errorf("the expression gave %s, not bool", value.Type().TypeName())
	case !met:
		return plugin.Refuse(at, "%s", s.Message)
	default:
		return nil
	}
}
