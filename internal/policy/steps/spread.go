package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

	heaviestPreference = 100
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
		return s.unlabelled()
	case len(peers.MatchLabels) == 0:
		req.Warn("not spread: the pod has none of the labels " + strings.Join(s.LabelKeys, ", "))
	case s.Using == antiAffinity:
		s.repel(ensure(&ensure(&pod.Spec.Affinity).PodAntiAffinity), peers)
	default:
		s.constrain(&pod.Spec, peers)
	}
	return nil
}

func (s *spread) unlabelled() error {
	return plugin.Refuse(field.NewPath("metadata", "labels").Key(s.LabelKeys[0]), "the pod needs one of the labels %s to be spread by",
		strings.Join(s.LabelKeys, ", "))
}

func (s *spread) repel(anti *corev1.PodAntiAffinity, peers *metav1.LabelSelector) {
	term := corev1.PodAffinityTerm{LabelSelector: peers, TopologyKey: s.TopologyKey}
	if s.Required {
		anti.RequiredDuringSchedulingIgnoredDuringExecution = appendMissing(anti.RequiredDuringSchedulingIgnoredDuringExecution, term)
		return
	}
	anti.PreferredDuringSchedulingIgnoredDuringExecution = appendMissing(anti.PreferredDuringSchedulingIgnoredDuringExecution,
		corev1.WeightedPodAffinityTerm{Weight: heaviestPreference, PodAffinityTerm: term})
}

func (s *spread) constrain(spec *corev1.PodSpec, peers *metav1.LabelSelector) {
	wanted := corev1.TopologySpreadConstraint{
		MaxSkew: *s.MaxSkew, TopologyKey: s.TopologyKey, WhenUnsatisfiable: corev1.ScheduleAnyway, LabelSelector: peers,
	}
	if s.Required {
		wanted.WhenUnsatisfiable = corev1.DoNotSchedule
	}
	// The API server allows one constraint for each key and strength.
	if i := slices.IndexFunc(spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.TopologyKey == wanted.TopologyKey && c.WhenUnsatisfiable == wanted.WhenUnsatisfiable
	}); i >= 0 {
		spec.TopologySpreadConstraints[i] = wanted
		return
	}
	spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, wanted)
}

func (s *spread) CompileMutation(p plugin.Program) error {
	if !s.Required {
		return errors.New("unless it is required it may warn, which a mutation in the server cannot")
	}
	var members []string
	for _, key := range slices.Compact(slices.Sorted(slices.Values(s.LabelKeys))) {
		members = append(members, plugin.Literal(key)+": dyn("+p.Get("metadata", "labels", key)+")")
	}
	labels := p.Let("{" + strings.Join(members, ", ") + "}.transformMap(key, value, value != null, value)")
	p.Refuse(plugin.FailureIf("size("+labels+") == 0", nil, s.unlabelled().Error()))
	peers := `{"matchLabels": ` + labels + "}"
	if s.Using == antiAffinity {
		path := []string{"spec", "affinity", "podAntiAffinity", "requiredDuringSchedulingIgnoredDuringExecution"}
		term := withMember(corev1.PodAffinityTerm{TopologyKey: s.TopologyKey}, "labelSelector", peers)
		p.Set(withItem(orElse(p.Get(path...), "[]"), p.Let(term)), path...)
		return nil
	}
	wanted := p.Let(withMember(corev1.TopologySpreadConstraint{
		MaxSkew: *s.MaxSkew, TopologyKey: s.TopologyKey, WhenUnsatisfiable: corev1.DoNotSchedule,
	}, "labelSelector", peers))
	same := fmt.Sprintf("c.topologyKey == %[1]s.topologyKey && c.whenUnsatisfiable == %[1]s.whenUnsatisfiable", wanted)
	have := orElse(p.Get("spec", "topologySpreadConstraints"), "[]")
	p.Set(fmt.Sprintf("%[1]s.exists(c, %[2]s) ? %[1]s.map(c, %[2]s ? %[3]s : c) : %[1]s + [%[3]s]", have, same, wanted), "spec",
		"topologySpreadConstraints")
	return nil
}
