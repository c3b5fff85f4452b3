package steps

import (
	"context"
	"errors"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/plugin"
)

// nodeAffinity adds requirements to every required node affinity term. Terms
// are alternatives, so one without them would be a way around the policy.
type nodeAffinity struct {
	MatchExpressions []nodeRequirement `json:"matchExpressions"`
}

type nodeRequirement struct {
	Key      string                      `json:"key"`
	Operator corev1.NodeSelectorOperator `json:"operator"`
	Values   []plugin.Value              `json:"values"`
}

func (s *nodeAffinity) Load(with *field.Path) field.ErrorList {
	at := with.Child("matchExpressions")
	if len(s.MatchExpressions) == 0 {
		return field.ErrorList{field.Required(at, "")}
	}
	var errs field.ErrorList
	for i, r := range s.MatchExpressions {
		errs = append(errs, r.validate(at.Index(i))...)
	}
	return errs
}

func (r nodeRequirement) validate(at *field.Path) field.ErrorList {
	errs := validText(at.Child("key"), r.Key, validation.IsQualifiedName)
	switch r.Operator {
	case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
		if len(r.Values) == 0 {
			errs = append(errs, field.Required(at.Child("values"), "In and NotIn need a value"))
		}
	case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
		if len(r.Values) > 0 {
			errs = append(errs, field.Forbidden(at.Child("values"), "Exists and DoesNotExist take no values"))
		}
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		if len(r.Values) != 1 || r.Values[0].Literal() && !isInteger(r.Values[0].Text) {
			errs = append(errs, typedjson.Problem(at.Child("values"), "Gt and Lt need one whole number"))
		}
	default:
		errs = append(errs, field.NotSupported(at.Child("operator"), r.Operator,
			[]string{"In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"}))
	}
	for i, value := range r.Values {
		errs = append(errs, value.Validate(at.Child("values").Index(i), validation.IsValidLabelValue)...)
	}
	return errs
}

func isInteger(text string) bool {
	_, err := strconv.ParseInt(text, 10, 64)
	return err == nil
}

func (s *nodeAffinity) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	selector := ensure(&ensure(&ensure(&pod.Spec.Affinity).NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution)
	if len(selector.NodeSelectorTerms) == 0 {
		selector.NodeSelectorTerms = make([]corev1.NodeSelectorTerm, 1)
	}
	var errs []error
	for _, r := range s.MatchExpressions {
		wanted := corev1.NodeSelectorRequirement{Key: r.Key, Operator: r.Operator}
		for _, value := range r.Values {
			text, err := req.Resolve(value, specPath.Child("affinity", "nodeAffinity"))
			wanted.Values = append(wanted.Values, text)
			errs = append(errs, err)
		}
		for i := range selector.NodeSelectorTerms {
			term := &selector.NodeSelectorTerms[i]
			term.MatchExpressions = appendMissing(term.MatchExpressions, *wanted.DeepCopy())
		}
	}
	return errors.Join(errs...)
}

func (s *nodeAffinity) CompileMutation(p plugin.Program) error {
	path := []string{"spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms"}
	for _, r := range s.MatchExpressions {
		var values []string
		for _, value := range r.Values {
			values = append(values, p.Resolve(value, fieldsOf(specPath.Child("affinity", "nodeAffinity"))))
		}
		bare := corev1.NodeSelectorRequirement{Key: r.Key, Operator: r.Operator}
		wanted := plugin.Literal(bare)
		if values != nil {
			wanted = withMember(bare, "values", listOf(values...))
		}
		edited := plugin.Merge("term", `{"matchExpressions": `+withItem("term.?matchExpressions.orValue([])", p.Let(wanted))+"}")
		p.Set(orElse(p.Get(path...), "[{}]")+".map(term, "+edited+")", path...)
	}
	return nil
}
