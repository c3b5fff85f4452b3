package steps

import (
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// onConflict says what happens when a pod's author has chosen another value.
type onConflict string

const (
	override onConflict = "Override"
	deny     onConflict = "Deny"
	keep     onConflict = "Keep"
)

const conflicting = "conflicts with the value that the policy sets; leave it out"

func (c onConflict) validate(with *field.Path) field.ErrorList {
	return validChoice(with.Child("onConflict"), c, override, deny, keep)
}

// setting is one field of a pod that a step forces.
type setting struct {
	at *field.Path
	// set says whether the field has a value now, from the author or an earlier step.
	set bool
	// chosenOther says whether the author gave a value other than the policy's.
	chosenOther bool
}

// decide says whether to write the policy's value, and whether that refuses the pod.
func (c onConflict) decide(s setting) (write bool, err error) {
	if c == deny && s.chosenOther {
		return true, plugin.Conflict(s.at, conflicting)
	}
	return c != keep || !s.set, nil
}

// forceEntries sets wanted in a pod's map. original is that map as the author wrote it.
func (c onConflict) forceEntries(
	req *plugin.Request, at *field.Path, wanted map[string]plugin.Value, target *map[string]string, original map[string]string,
) error {
	var errs []error
	for _, key := range sortedKeys(wanted) {
		value, err := req.Resolve(wanted[key], at.Key(key))
		if err != nil {
			errs = append(errs, err)
			continue
		}
		_, set := (*target)[key]
		chosen, chose := original[key]
		write, err := c.decide(setting{at: at.Key(key), set: set, chosenOther: chose && chosen != value})
		errs = append(errs, err)
		if write {
			if *target == nil {
				*target = map[string]string{}
			}
			(*target)[key] = value
		}
	}
	return errors.Join(errs...)
}

func validEntries(at *field.Path, entries map[string]plugin.Value, checkValue func(string) []string) field.ErrorList {
	var errs field.ErrorList
	for _, key := range sortedKeys(entries) {
		errs = append(errs, validText(at.Key(key), key, validation.IsQualifiedName)...)
		errs = append(errs, entries[key].Validate(at.Key(key), checkValue)...)
	}
	return errs
}

// class holds the settings of a step that forces the name of a runtime or priority class.
type class struct {
	Name       plugin.Value `json:"name"`
	OnConflict onConflict   `json:"onConflict"`
}

func (c *class) Load(with *field.Path) field.ErrorList {
	if c.Name == (plugin.Value{}) {
		return field.ErrorList{field.Required(with.Child("name"), "")}
	}
	return append(c.Name.Validate(with.Child("name"), validation.IsDNS1123Subdomain), c.OnConflict.validate(with)...)
}

// choose returns the class that the pod should have, given its present and original ones.
func (c *class) choose(req *plugin.Request, at *field.Path, present, original string) (string, error) {
	name, err := req.Resolve(c.Name, at)
	if err != nil {
		return present, err
	}
	write, err := c.OnConflict.decide(setting{at: at, set: present != "", chosenOther: original != "" && original != name})
	if !write {
		return present, err
	}
	return name, err
}

// compile forces one field that holds text.
func (c onConflict) compile(p plugin.Program, wanted plugin.Value, at *field.Path, path ...string) {
	value := p.Resolve(wanted, fieldsOf(at))
	switch c {
	case keep:
		value = orElse(p.Get(path...), value)
	case deny:
		differs := fmt.Sprintf("%[1]s != null && %[1]s != %[2]s", p.Original(path...), value)
		if !wanted.Literal() {
			differs += " && " + value + ` != ""`
		}
		p.Conflict(plugin.FailureIf(differs, at, conflicting), path...)
	case override:
	}
	p.Set(value, path...)
}

func (c onConflict) compileEntries(p plugin.Program, wanted map[string]plugin.Value, part, name string) {
	for _, key := range sortedKeys(wanted) {
		c.compile(p, wanted[key], field.NewPath(part, name).Key(key), part, name, key)
	}
}
