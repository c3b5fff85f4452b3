package steps

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

// ownEnv is CEL for the env entries of the container c.
const ownEnv = "c.?env.orValue([])"

func (s *env) CompileMutation(p plugin.Program) error {
	wanted := make([]string, len(s.Vars))
	for i, v := range s.Vars {
		for _, name := range references(v.Value.Text) {
			if s.OnConflict == keep || !slices.ContainsFunc(s.Vars[:i], func(earlier envVar) bool { return earlier.Name == name }) {
				return fmt.Errorf("%s refers to a variable that the pod may set, and CEL cannot put those in order", v.Name)
			}
		}
		wanted[i] = s.compileVar(p, v)
	}
	for i, v := range slices.Backward(s.Vars) {
		compileMoveUp(p, v.Name, wanted[i])
	}
	return nil
}

// compileVar is the CEL form of force. It returns the entry that it sets.
func (s *env) compileVar(p plugin.Program, v envVar) string {
	inEach := func(read func(...string) string, list, filter, text string) string {
		return fmt.Sprintf("%s.map(c, %s, %s)", orElse(read("spec", list), "[]"), filter, containerField(list, "env["+v.Name+"]"+text))
	}
	value := p.Resolve(v.Value, "("+inEach(p.Get, containerLists[0], "true", "")+" + "+inEach(p.Get, containerLists[1], "true", "")+")")
	fixed := &corev1.EnvVar{Name: v.Name, Value: v.Value.Text, ValueFrom: v.ValueFrom.DeepCopy()}
	poddefault.EnvVar(fixed)
	wanted, resolved := plugin.Literal(fixed), "true"
	if !v.Value.Literal() {
		wanted, resolved = withMember(fixed, "value", value), value+` != ""`
	}
	wanted = p.Let(wanted)
	named := "e.name == " + plugin.Literal(v.Name)
	set, added := fmt.Sprintf("%s.exists(e, %s)", ownEnv, named), ownEnv+" + ["+wanted+"]"
	if s.OnConflict == keep {
		editContainers(p, fmt.Sprintf("%s || %s ? c : dyn(%s)", set, hasSourceCEL(v.Name), withEnv(added)))
		return wanted
	}
	replaced := fmt.Sprintf("%s.transformList(i, e, !(%[2]s && %[3]s) || i == %[4]s, %[2]s ? %[5]s : e)",
		ownEnv, named, refersToCEL(v.Name), indexOfVarCEL(v.Name), wanted)
	editContainers(p, withEnv(set+" ? "+replaced+" : "+added))
	if s.OnConflict == deny {
		differs := fmt.Sprintf("%s && %s.exists(e, %s && e != %s)", resolved, ownEnv, named, wanted)
		for _, list := range containerLists {
			p.Conflict(inEach(p.Original, list, differs, ": "+conflicting), "spec", list)
		}
	}
	return wanted
}

// compileMoveUp is the CEL form of the first loop of resolveReferences. The second loop does nothing for settings that compile.
func compileMoveUp(p plugin.Program, name, wanted string) {
	moved := withEnv("c.env.transformList(i, e, i == user ? c.env[first] : user < i && i <= first ? c.env[i - 1] : e)")
	editContainers(p, fmt.Sprintf("!%[1]s.exists(e, %[2]s) ? c : [%[1]s.map(e, %[2]s).indexOf(true)].map(user, [%[3]s].map(first, "+
		"user < first && c.env[first] == %[4]s ? dyn(%[5]s) : c)[0])[0]", ownEnv, refersToCEL(name), indexOfVarCEL(name), wanted, moved))
}

func withEnv(entries string) string { return plugin.Merge("c", `{"env": `+entries+"}") }

func indexOfVarCEL(name string) string {
	return fmt.Sprintf("%s.map(each, each.name).indexOf(%s)", ownEnv, plugin.Literal(name))
}

// refersToCEL is the CEL form of refersTo, for the entry e. The cheap contains
// test avoids the regular expression for most values.
func refersToCEL(name string) string {
	return fmt.Sprintf(`(e.?value.orValue("").contains(%[1]s) && %[1]s in e.value.findAll(%[2]s))`,
		plugin.Literal("$("+name+")"), plugin.Literal(envReference.String()))
}

// hasSourceCEL returns CEL that is true if sourcesOf would find a source.
func hasSourceCEL(name string) string {
	return fmt.Sprintf(`c.?envFrom.orValue([]).exists(source, %[1]s.startsWith(source.?prefix.orValue(""))`+
		` && %[1]s.substring(size(source.?prefix.orValue(""))).matches(%[2]s) && !source.?configMapRef.?name.orValue("").startsWith(%[3]s))`,
		plugin.Literal(name), plugin.Literal(configMapKey.String()), plugin.Literal(ownConfigMapPrefix))
}
