package steps

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// spread keeps a pod apart from the pods that share its identifying labels.
type spread struct {
	Using       spreadMethod `json:"using"`
	TopologyKey string       `json:"topologyKey"`
	LabelKeys   []string     `json:"labelKeys"`
	Required    bool         `json:"required"`
	MaxSkew     *int32       `json:"maxSkew"`
}

type spreadMethod string

const (
	topologySpread spreadMethod = "TopologySpread"
	antiAffinity   spreadMethod = "AntiAffinity"

	maxWeight = 100
)

func (s *spread) Load(with *field.Path) field.ErrorList {
	s.TopologyKey = cmp.Or(s.TopologyKey, corev1.LabelHostname)
	if len(s.LabelKeys) == 0 {
		s.LabelKeys = []string{"app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/component", "app"}
	}
	errs := append(validChoice(with.Child("using"), s.Using, topologySpread, antiAffinity),
		validText(with.Child("topologyKey"), s.TopologyKey, validation.IsQualifiedName)...)
	for i, key := range s.LabelKeys {
		errs = append(errs, validText(with.Child("labelKeys").Index(i), key, validation.IsQualifiedName)...)
	}
	switch {
	case s.MaxSkew == nil:
		s.MaxSkew = new(int32(1))
	case s.Using == antiAffinity:
		errs = append(errs, field.Forbidden(with.Child("maxSkew"), "only TopologySpread has a skew"))
	case *s.MaxSkew < 1:
		errs = append(errs, field.Invalid(with.Child("maxSkew"), *s.MaxSkew, "must be at least 1"))
	}
	return errs
}

func (s *spread) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	peers := &metav1.LabelSelector{MatchLabels: map[string]string{}}
	for _, key := range s.LabelKeys {
		if value, ok := pod.Labels[key]; ok {
			peers.MatchLabels[key] = value
		}
	}
	switch {
	case len(peers.MatchLabels) == 0 && s.Required:
		return s.missingLabelsError()
	case len(peers.MatchLabels) == 0:
		req.Warn("not spread: the pod has none of the labels " + strings.Join(s.LabelKeys, ", "))
	case s.Using == antiAffinity:
		s.addAntiAffinity(ensure(&ensure(&pod.Spec.Affinity).PodAntiAffinity), peers)
	default:
		return s.addConstraint(req, pod, peers)
	}
	return nil
}

func (s *spread) missingLabelsError() error {
	return plugin.Refuse(field.NewPath("metadata", "labels").Key(s.LabelKeys[0]), "the pod needs one of the labels %s to be spread by",
		strings.Join(s.LabelKeys, ", "))
}

func (s *spread) addAntiAffinity(anti *corev1.PodAntiAffinity, peers *metav1.LabelSelector) {
	term := corev1.PodAffinityTerm{LabelSelector: peers, TopologyKey: s.TopologyKey}
	if s.Required {
		anti.RequiredDuringSchedulingIgnoredDuringExecution = appendMissing(anti.RequiredDuringSchedulingIgnoredDuringExecution, term)
		return
	}
	anti.PreferredDuringSchedulingIgnoredDuringExecution = appendMissing(anti.PreferredDuringSchedulingIgnoredDuringExecution,
		corev1.WeightedPodAffinityTerm{Weight: maxWeight, PodAffinityTerm: term})
}

func (s *spread) addConstraint(req *plugin.Request, pod *corev1.Pod, peers *metav1.LabelSelector) error {
	wanted := corev1.TopologySpreadConstraint{
		MaxSkew: *s.MaxSkew, TopologyKey: s.TopologyKey, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: peers,
	}
	if s.Required {
		wanted.WhenUnsatisfiable = corev1.DoNotSchedule
	}
	// The API server allows one constraint for each key and strength, so the author's has to serve for both.
	i := slices.IndexFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == wanted.TopologyKey && c.WhenUnsatisfiable == wanted.WhenUnsatisfiable
	})
	if i < 0 {
		pod.Spec.TopologySpreadConstraints = append(pod.Spec.TopologySpreadConstraints, wanted)
		return nil
	}
	own := &pod.Spec.TopologySpreadConstraints[i]
	if s := own.LabelSelector; len(own.MatchLabelKeys) == 0 && (s == nil || len(s.MatchLabels)+len(s.MatchExpressions) == 0) {
		own.LabelSelector = peers // the scheduler counts no pods for a constraint that names no label
	}
	selector, err := metav1.LabelSelectorAsSelector(own.LabelSelector)
	switch {
	case err == nil && selector.Matches(labels.Set(pod.Labels)):
		own.MaxSkew = min(own.MaxSkew, wanted.MaxSkew)
	case s.Required:
		return s.otherPodsError()
	default:
		req.Warn(s.otherPodsError().Error())
	}
	return nil
}

func (s *spread) otherPodsError() error {
	return plugin.Refuse(specPath.Child("topologySpreadConstraints").Key(s.TopologyKey),
		"does not select the pod itself, and so cannot spread it; a pod has room for only one such constraint")
}
