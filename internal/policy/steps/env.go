package steps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

// env forces environment variables in every container.
type env struct {
	Vars       []envVar   `json:"vars"`
	OnConflict onConflict `json:"onConflict"`
}

type envVar struct {
	Name      string               `json:"name"`
	Value     plugin.Value         `json:"value"`
	ValueFrom *corev1.EnvVarSource `json:"valueFrom"`
}

func (s *env) Load(with *field.Path) field.ErrorList {
	errs := s.OnConflict.validate(with)
	if len(s.Vars) == 0 {
		errs = append(errs, field.Required(with.Child("vars"), ""))
	}
	seen := map[string]bool{}
	for i, v := range s.Vars {
		at := with.Child("vars").Index(i)
		errs = slices.Concat(errs, validText(at.Child("name"), v.Name, validation.IsRelaxedEnvVarName),
			v.Value.Validate(at.Child("value"), nil))
		if v.ValueFrom != nil && v.Value != (plugin.Value{}) {
			errs = append(errs, field.Forbidden(at.Child("valueFrom"), "give value or valueFrom, not both"))
		}
		if seen[v.Name] {
			errs = append(errs, field.Duplicate(at.Child("name"), v.Name))
		}
		seen[v.Name] = true
	}
	return errs
}

func (s *env) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	original := map[string][]corev1.EnvVar{}
	for _, c := range plugin.Containers(req.Original) {
		original[c.Name] = c.Env
	}
	var errs []error
	for at, c := range plugin.Containers(pod) {
		for _, v := range s.Vars {
			at := at.Child("env").Key(v.Name)
			value, err := req.Resolve(v.Value, at)
			if err == nil {
				wanted := corev1.EnvVar{Name: v.Name, Value: value, ValueFrom: v.ValueFrom}
				err = s.force(at, wanted, c, original[c.Name])
			}
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (s *env) force(at *field.Path, wanted corev1.EnvVar, c *corev1.Container, original []corev1.EnvVar) error {
	named := func(v corev1.EnvVar) bool { return v.Name == wanted.Name }
	set := slices.ContainsFunc(c.Env, named)
	other := slices.ContainsFunc(original, func(v corev1.EnvVar) bool { return named(v) && !sameVar(v, wanted) })
	write, err := s.OnConflict.decide(setting{at: at, set: set, chosenOther: other})
	if !set {
		c.Env = append(c.Env, *wanted.DeepCopy())
	}
	// A name may repeat. The last entry wins, but those between can read the earlier ones.
	for i := range c.Env {
		if write && named(c.Env[i]) {
			c.Env[i] = *wanted.DeepCopy()
		}
	}
	return err
}

// sameVar compares two variables apart from the API server's defaults.
func sameVar(a, b corev1.EnvVar) bool {
	defaulted := func(v *corev1.EnvVar) *corev1.EnvVar {
		poddefault.EnvVar(v)
		return v
	}
	return equality.Semantic.DeepEqual(defaulted(a.DeepCopy()), defaulted(b.DeepCopy()))
}

func (s *env) CompileMutation(p plugin.Program) error {
	for _, v := range s.Vars {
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
		const own = "c.?env.orValue([])"
		named, forced := "e.name == "+plugin.Literal(v.Name), own
		if s.OnConflict != keep {
			forced = fmt.Sprintf("%s.map(e, %s ? %s : e)", own, named, wanted)
		}
		editContainers(p, plugin.Merge("c",
			fmt.Sprintf(`{"env": %[1]s.exists(e, %[2]s) ? %[3]s : %[1]s + [%[4]s]}`, own, named, forced, wanted)))
		for _, list := range containerLists {
			if s.OnConflict == deny {
				differs := fmt.Sprintf("%s && %s.exists(e, %s && e != %s)", resolved, own, named, wanted)
				p.Conflict(inEach(p.Original, list, differs, ": "+conflicting), "spec", list)
			}
		}
	}
	return nil
}
