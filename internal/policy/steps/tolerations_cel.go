package steps

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

// These are the CEL forms of matchesTaintsOf and covers, as formats that take two tolerations.
const (
	matchesTaintsCEL = `(%[1]s.?effect.orValue("") in ["", string(%[2]s.?effect.orValue(""))] && (%[1]s.?operator.orValue("") == "Exists"` +
		` ? %[1]s.?key.orValue("") in ["", string(%[2]s.?key.orValue(""))]` +
		` : %[1]s.?key == %[2]s.?key && %[1]s.?operator.orValue("Equal") == %[2]s.?operator.orValue("Equal") && %[1]s.?value == %[2]s.?value))`
	coversCEL = matchesTaintsCEL +
		` && (!has(%[1]s.tolerationSeconds) || has(%[2]s.tolerationSeconds) && %[2]s.tolerationSeconds <= %[1]s.tolerationSeconds)`
)

func (t toleration) compile(p plugin.Program, value string) string {
	fixed := corev1.Toleration{
		Key: t.Key, Operator: t.Operator, Value: t.Value.Text, Effect: t.Effect, TolerationSeconds: t.TolerationSeconds,
	}
	if t.Value.Literal() {
		return p.Let(plugin.Literal(fixed))
	}
	return p.Let(withMember(fixed, "value", value))
}

func (s *tolerations) CompileMutation(p plugin.Program) error {
	for _, t := range s.Add {
		wanted := t.compile(p, p.Resolve(t.Value, fieldsOf(tolerationsPath.Key(t.Key))))
		have := orElse(p.Get("spec", "tolerations"), "[]")
		// Most of a pod's tolerations have other keys, so test the key first.
		related := `t.?key.orValue("") in ["", ` + plugin.Literal(t.Key) + "]"
		if t.Effect == "" || t.Effect == corev1.TaintEffectNoExecute { // no other has a time
			timed := `t.transformMap(name, member, name != "tolerationSeconds", member)`
			if t.TolerationSeconds != nil {
				timed = plugin.Merge("t", plugin.Literal(corev1.Toleration{TolerationSeconds: t.TolerationSeconds}))
			}
			same := fmt.Sprintf(matchesTaintsCEL, "t", wanted) + " && " + fmt.Sprintf(matchesTaintsCEL, wanted, "t")
			have = fmt.Sprintf("%s.map(t, %s && %s ? dyn(%s) : t)", have, related, same, timed)
		}
		covered := fmt.Sprintf(coversCEL, "t", wanted)
		p.Set(fmt.Sprintf("%[1]s.exists(t, %[2]s && %[3]s) ? %[1]s : %[1]s + [%[4]s]", p.Let(have), related, covered, wanted),
			"spec", "tolerations")
	}
	return nil
}

// compileAll returns CEL for the list, and CEL that is true if every label that it refers to is present.
func compileAll(p plugin.Program, list []toleration, valueOf func(toleration) string) (all, resolved string) {
	items, conditions := []string{}, []string{"true"}
	for _, t := range list {
		value := valueOf(t)
		items = append(items, t.compile(p, value))
		if !t.Value.Literal() {
			conditions = append(conditions, value+` != ""`)
		}
	}
	return listOf(items...), strings.Join(conditions, " && ")
}

func (s *tolerations) CompileCheck(p plugin.Program) error {
	if s.Allow == nil {
		return nil
	}
	allowed, allowResolved := compileAll(p, s.Allow, func(t toleration) string {
		return p.Resolve(t.Value, fieldsOf(tolerationsPath.Key(t.Key)))
	})
	added, addResolved := compileAll(p, s.Add, func(t toleration) string { return p.Value(t.Value) })
	ofClass := map[string][]corev1.Toleration{}
	for _, class := range p.RuntimeClasses() {
		ofClass[class.Name] = append([]corev1.Toleration{}, class.Scheduling.Tolerations...)
	}
	allowed = p.Let(fmt.Sprintf(`%s + (%s ? %s : []) + dyn(%s)[?%s].orValue([])`,
		allowed, addResolved, added, plugin.Literal(ofClass), orElse(p.Get("spec", "runtimeClassName"), `""`)))
	isMirror := p.Get("metadata", "annotations", corev1.MirrorPodAnnotationKey) + " != null"
	p.Refuse(plugin.FailureIf(fmt.Sprintf("%s != null && !(%s) && %s && !%s.exists(a, %s)", p.Get("spec", "nodeName"), isMirror,
		allowResolved, allowed, fmt.Sprintf(coversCEL, "a", p.Let(plugin.Literal(everyNoSchedule)))), specPath.Child("nodeName"), skipsTaints))
	forFailure := fmt.Sprintf(`t.?key.orValue("") in %s && t.?effect.orValue("") == "NoExecute"`,
		plugin.Literal([]string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable}))
	const text = `"spec.tolerations[" + t.?key.orValue(string(%[1]s.indexOf(t))) + "]: the toleration {key: \"" + t.?key.orValue("")` +
		` + "\", operator: " + t.?operator.orValue("Equal")` +
		` + ", value: \"" + t.?value.orValue("") + "\", effect: \"" + t.?effect.orValue("") + "\"} is not allowed"`
	have := p.Let(orElse(p.Get("spec", "tolerations"), "[]"))
	p.Refuse(fmt.Sprintf("%s.map(t, %s && !(%s) && !%s.exists(a, %[6]s) && !%[5]s.exists(a, %[6]s), %[7]s)",
		have, allowResolved, forFailure, allowed, compileAddedByAdmission(p), fmt.Sprintf(coversCEL, "a", "t"), fmt.Sprintf(text, have)))
	return nil
}

func compileAddedByAdmission(p plugin.Program) string {
	resources := p.Let(fmt.Sprintf("%s.map(c, c.?resources.orValue({})) + [%s]", allContainers(p), orElse(p.Get("spec", "resources"), "{}")))
	givenFor := func(key string, lists []string, names ...corev1.ResourceName) string {
		return fmt.Sprintf(`(%s.exists(r, %s.exists(list, %s.exists(name, r[?list][?name].orValue("0") != "0"))) ? %s : [])`,
			resources, plugin.Literal(lists), plugin.Literal(names), listOf(plugin.Literal(poddefault.NoScheduleToleration(key))))
	}
	return p.Let(givenFor(corev1.TaintNodeMemoryPressure, []string{"requests", "limits"}, corev1.ResourceCPU, corev1.ResourceMemory) +
		" + " + givenFor(string(v1alpha1.VMResource), []string{"requests"}, v1alpha1.VMResource))
}
