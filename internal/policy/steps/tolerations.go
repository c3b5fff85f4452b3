package steps

import (
	"cmp"
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

// tolerations adds tolerations and, given an allow-list, refuses all others.
type tolerations struct {
	Add []toleration `json:"add"`
	// Allow is nil when there is no allow-list, and empty when it allows nothing more.
	Allow []toleration `json:"allow"`
}

type toleration struct {
	Key               string                    `json:"key"`
	Operator          corev1.TolerationOperator `json:"operator"`
	Value             plugin.Value              `json:"value"`
	Effect            corev1.TaintEffect        `json:"effect"`
	TolerationSeconds *int64                    `json:"tolerationSeconds"`
}

var tolerationsPath = specPath.Child("tolerations")

func (s *tolerations) Load(with *field.Path) field.ErrorList {
	if len(s.Add) == 0 && s.Allow == nil {
		return field.ErrorList{field.Required(with, "give add or allow")}
	}
	var errs field.ErrorList
	for i, t := range s.Add {
		errs = append(errs, t.validate(with.Child("add").Index(i))...)
	}
	for i, t := range s.Allow {
		errs = append(errs, t.validate(with.Child("allow").Index(i))...)
	}
	return errs
}

func (t toleration) validate(at *field.Path) field.ErrorList {
	errs := slices.Concat(
		validChoice(at.Child("operator"), t.Operator, corev1.TolerationOpEqual, corev1.TolerationOpExists),
		validChoice(at.Child("effect"), t.Effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule,
			corev1.TaintEffectNoExecute),
		t.Value.Validate(at.Child("value"), validation.IsValidLabelValue))
	exists := t.Operator == corev1.TolerationOpExists
	if t.Key != "" || !exists {
		errs = append(errs, validText(at.Child("key"), t.Key, validation.IsQualifiedName)...)
	}
	if exists && t.Value != (plugin.Value{}) {
		errs = append(errs, field.Forbidden(at.Child("value"), "Exists takes no value"))
	}
	if t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute {
		errs = append(errs, field.Forbidden(at.Child("tolerationSeconds"), "only NoExecute takes a time"))
	}
	return errs
}

func resolveTolerations(req *plugin.Request, list []toleration) ([]corev1.Toleration, error) {
	resolved := make([]corev1.Toleration, len(list))
	var errs []error
	for i, t := range list {
		value, err := req.Resolve(t.Value, tolerationsPath.Key(t.Key))
		errs = append(errs, err)
		resolved[i] = corev1.Toleration{Key: t.Key, Operator: t.Operator, Value: value, Effect: t.Effect}
		if t.TolerationSeconds != nil {
			resolved[i].TolerationSeconds = new(*t.TolerationSeconds)
		}
	}
	return resolved, errors.Join(errs...)
}

func (s *tolerations) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	wanted, err := resolveTolerations(req, s.Add)
	if err != nil {
		return err
	}
	for _, w := range wanted {
		present := false
		for i := range pod.Spec.Tolerations {
			t := &pod.Spec.Tolerations[i]
			if matchesTaintsOf(*t, w) && matchesTaintsOf(w, *t) {
				t.TolerationSeconds = w.TolerationSeconds
			}
			// A broader toleration is enough. RuntimeClass admission would merge the forced one into it anyway.
			present = present || covers(*t, w)
		}
		if !present {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, w)
		}
	}
	return nil
}

func (s *tolerations) Check(ctx context.Context, req *plugin.Request, pod *corev1.Pod) error {
	if s.Allow == nil {
		return nil
	}
	allowed, err := resolveTolerations(req, s.Allow)
	if err != nil {
		return err
	}
	if added, err := resolveTolerations(req, s.Add); err == nil { // Mutate reports the error
		allowed = append(allowed, added...)
	}
	if name := pod.Spec.RuntimeClassName; name != nil {
		class, err := req.RuntimeClass(ctx, *name)
		if err != nil {
			return err
		}
		if class != nil && class.Scheduling != nil {
			allowed = append(allowed, class.Scheduling.Tolerations...)
		}
	}
	allowed = append(allowed, addedByAdmission(pod)...)
	isAllowed := func(t corev1.Toleration) bool {
		return slices.ContainsFunc(allowed, func(a corev1.Toleration) bool { return covers(a, t) })
	}
	var errs []error
	// No kubelet runs a mirror pod: it stands for a static one.
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; req.Operation == plugin.Create && pod.Spec.NodeName != "" &&
		!mirror && !isAllowed(everyNoSchedule) {
		errs = append(errs, plugin.Refuse(specPath.Child("nodeName"), skipsTaints))
	}
	for i, t := range pod.Spec.Tolerations {
		if poddefault.IsNodeFailureToleration(t) || isAllowed(t) {
			continue
		}
		at := tolerationsPath.Key(t.Key)
		if t.Key == "" {
			at = tolerationsPath.Index(i)
		}
		errs = append(errs, plugin.Refuse(at, "the toleration {key: %q, operator: %s, value: %q, effect: %q} is not allowed",
			t.Key, operatorOf(t), t.Value, t.Effect))
	}
	return errors.Join(errs...)
}

// everyNoSchedule tolerates every NoSchedule taint. A pod that sets nodeName has
// that effect, since only the scheduler enforces such taints.
var everyNoSchedule = poddefault.NoScheduleToleration("")

const skipsTaints = "would get the pod past its node's taints; use node affinity"

// addedByAdmission returns the tolerations that admission plugins add to an ordinary pod. It omits the tolerations of
// devices such as GPUs, since keeping pods off those nodes may be the purpose of the allow-list.
func addedByAdmission(pod *corev1.Pod) (given []corev1.Toleration) {
	if !poddefault.IsBestEffort(pod) {
		given = append(given, poddefault.NoScheduleToleration(corev1.TaintNodeMemoryPressure))
	}
	for _, c := range plugin.Containers(pod) {
		if slots := c.Resources.Requests[v1alpha1.VMResource]; !slots.IsZero() {
			return append(given, poddefault.NoScheduleToleration(string(v1alpha1.VMResource)))
		}
	}
	return given
}

// covers reports whether broad tolerates all that narrow does, for at least as long.
func covers(broad, narrow corev1.Toleration) bool {
	return matchesTaintsOf(broad, narrow) && (broad.TolerationSeconds == nil ||
		narrow.TolerationSeconds != nil && *narrow.TolerationSeconds <= *broad.TolerationSeconds)
}

func matchesTaintsOf(broad, narrow corev1.Toleration) bool {
	if broad.Effect != "" && broad.Effect != narrow.Effect {
		return false
	}
	if broad.Operator == corev1.TolerationOpExists {
		return broad.Key == "" || broad.Key == narrow.Key
	}
	return broad.Key == narrow.Key && operatorOf(broad) == operatorOf(narrow) && broad.Value == narrow.Value
}

func operatorOf(t corev1.Toleration) corev1.TolerationOperator {
	return cmp.Or(t.Operator, corev1.TolerationOpEqual)
}
