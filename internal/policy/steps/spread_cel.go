package steps

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/plugin"
)

// These are CEL conditions on the constraint c. selectsCEL is a format that takes the pod's labels.
const (
	namesNoLabelCEL = `!has(c.matchLabelKeys) && !c.?labelSelector.?matchLabels.hasValue() && !c.?labelSelector.?matchExpressions.hasValue()`
	selectsCEL      = `has(c.labelSelector) && c.labelSelector.?matchLabels.orValue({}).all(key, value, key in %[1]s && %[1]s[key] == value)` +
		` && c.labelSelector.?matchExpressions.orValue([]).all(e,` +
		` (e.key in %[1]s && (!has(e.values) || %[1]s[e.key] in e.values)) == (e.operator in ["In", "Exists"]))`
)

func (s *spread) CompileMutation(p plugin.Program) error {
	if !s.Required {
		return errors.New("without required it may warn, and a mutation in the API server cannot")
	}
	var members []string
	for _, key := range slices.Compact(slices.Sorted(slices.Values(s.LabelKeys))) {
		members = append(members, plugin.Literal(key)+": dyn("+p.Get("metadata", "labels", key)+")")
	}
	labels := p.Let("{" + strings.Join(members, ", ") + "}.transformMap(key, value, value != null, value)")
	p.Refuse(plugin.FailureIf("size("+labels+") == 0", nil, s.missingLabelsError().Error()))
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
	selects := fmt.Sprintf(selectsCEL, p.Let(orElse(p.Get("metadata", "labels"), "{}")))
	p.Refuse(plugin.FailureIf(fmt.Sprintf("size(%s) > 0 && %s.exists(c, %s && !(%s) && !(%s))", labels, have, same, namesNoLabelCEL, selects),
		nil, s.otherPodsError().Error()))
	tightened := plugin.Merge("c", fmt.Sprintf(
		`{"maxSkew": dyn([int(c.maxSkew), %d].min()), "labelSelector": dyn(%s ? %s.labelSelector : c.labelSelector)}`,
		*s.MaxSkew, namesNoLabelCEL, wanted))
	p.Set(fmt.Sprintf("%[1]s.exists(c, %[2]s) ? %[1]s.map(c, %[2]s ? dyn(%[3]s) : c) : %[1]s + [%[4]s]", have, same, tightened, wanted),
		"spec", "topologySpreadConstraints")
	return nil
}
