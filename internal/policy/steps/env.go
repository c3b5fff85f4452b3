package steps

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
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
		var forced []corev1.EnvVar
		for _, v := range s.Vars {
			at := at.Child("env").Key(v.Name)
			value, err := req.Resolve(v.Value, at)
			if err == nil {
				wanted := corev1.EnvVar{Name: v.Name, Value: value, ValueFrom: v.ValueFrom}
				forced, err = append(forced, wanted), s.force(req, at, wanted, c, original[c.Name])
			}
			errs = append(errs, err)
		}
		resolveReferences(c.Env, forced)
	}
	return errors.Join(errs...)
}

func (s *env) force(req *plugin.Request, at *field.Path, wanted corev1.EnvVar, c *corev1.Container, original []corev1.EnvVar) error {
	other := slices.ContainsFunc(original, func(v corev1.EnvVar) bool { return v.Name == wanted.Name && !isForced(v, wanted) })
	set := indexOfVar(c.Env, wanted.Name) >= 0
	write, err := s.OnConflict.decide(setting{at: at, set: set, chosenOther: other})
	switch {
	case !set:
		s.add(req, at, wanted, c)
	case write && extends(wanted):
		c.Env = extend(c.Env, wanted)
	case write:
		c.Env = replaceVar(c.Env, wanted)
	}
	return err
}

// add sets a variable that has no entry. Admission cannot read what the container's envFrom holds.
func (s *env) add(req *plugin.Request, at *field.Path, wanted corev1.EnvVar, c *corev1.Container) {
	entries, sources := []corev1.EnvVar{standalone(*wanted.DeepCopy())}, sourcesOf(c, wanted.Name)
	switch {
	case len(sources) == 0:
	case s.OnConflict == keep:
		req.Warn(at.String() + ": is left unset, since the container's envFrom may set it; if it does not, set it in env")
		return
	case s.OnConflict == deny:
		req.Warn(at.String() + ": hides any value that the container's envFrom has for it")
	case extends(wanted):
		// The kubelet skips an optional key that is missing, so wanted extends the author's value or else the empty one.
		entries = []corev1.EnvVar{{Name: wanted.Name}}
		for _, source := range sources {
			entries = append(entries, corev1.EnvVar{Name: wanted.Name, ValueFrom: source})
		}
		entries = append(entries, wanted)
	}
	place := len(c.Env)
	if referrer := indexOfReferrer(c.Env, wanted.Name); referrer >= 0 && extends(wanted) {
		place = referrer
	}
	c.Env = slices.Insert(c.Env, place, entries...)
}

// replaceVar overwrites every entry with the variable's name, since a variable between two
// such entries can read the first. It drops later entries that extend the variable, since
// the step that added them adds them again on each pass.
func replaceVar(env []corev1.EnvVar, wanted corev1.EnvVar) (replaced []corev1.EnvVar) {
	first := indexOfVar(env, wanted.Name)
	for i, v := range env {
		switch {
		case v.Name != wanted.Name:
			replaced = append(replaced, v)
		case i == first || !extends(v):
			replaced = append(replaced, *wanted.DeepCopy())
		}
	}
	return replaced
}

// extend inserts wanted after the last entry of its name, unless the variable's final value already includes it.
func extend(env []corev1.EnvVar, wanted corev1.EnvVar) []corev1.EnvVar {
	last, applied := 0, false
	for i, v := range env {
		if v.Name == wanted.Name {
			last, applied = i, isForced(v, wanted) || applied && extends(v)
		}
	}
	if applied {
		return env
	}
	return slices.Insert(env, last+1, wanted)
}

func isForced(v, wanted corev1.EnvVar) bool { return sameVar(v, wanted) || v == standalone(wanted) }

// sameVar compares two variables apart from the API server's defaults.
func sameVar(a, b corev1.EnvVar) bool {
	defaulted := func(v *corev1.EnvVar) *corev1.EnvVar {
		poddefault.EnvVar(v)
		return v
	}
	return equality.Semantic.DeepEqual(defaulted(a.DeepCopy()), defaulted(b.DeepCopy()))
}
