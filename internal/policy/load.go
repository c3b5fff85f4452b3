package policy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/policy/typecheck"
	"github.com/narthex-dev/narthex/plugin"
)

// These repeat the CRD's limits, for policies that are read from files.
const (
	maxSteps      = 64
	maxExemptions = 256
	maxReason     = 1024
)

// Policy is a loaded PodPolicy. It is never changed once it is in a Chain.
type Policy struct {
	Name string
	Coverage
	// SuspendedUntil switches the policy off before that time.
	SuspendedUntil time.Time
	// Problems is why the policy did not load. Such a policy refuses the pods it matches.
	Problems field.ErrorList
	// TypeErrors are the type errors in expressions that LoadAccepted has tolerated.
	TypeErrors field.ErrorList

	order int32
	steps []*step
	// probeLabels holds a placeholder value for each namespace label that the steps read.
	probeLabels map[string]string
	// forcedLabels returns the step that writes each label of the probe pod. It is nil for a policy from NewImplicit.
	forcedLabels func() map[string]StepRef
}

type step struct {
	ref     StepRef
	path    *field.Path
	mutator plugin.Mutator
	checker plugin.Checker
	runner  stepRunner
	// implicit is set for a step from NewImplicit.
	implicit   bool
	exemptions []v1alpha1.Exemption
}

// StepRef names one step of one policy.
type StepRef struct {
	Policy string
	// Step is empty when the policy as a whole is meant.
	Step string
}

// Load reads a PodPolicy's spec from JSON. It always returns a policy, so that a
// caller who overlooks its Problems fails closed.
func (c *Catalog) Load(name string, specJSON []byte) *Policy {
	p := c.LoadAccepted(name, specJSON)
	if len(p.TypeErrors) > 0 {
		p.Problems, p.TypeErrors, p.steps = p.TypeErrors, nil, nil
	}
	return p
}

// LoadAccepted is Load for a spec that is already in force. Another build may have accepted
// an expression that fails this build's type check. That expression keeps running: dropping
// it would fail open, and rejecting it would block pods.
func (c *Catalog) LoadAccepted(name string, specJSON []byte) *Policy {
	at := field.NewPath("spec")
	var spec v1alpha1.PodPolicySpec
	errs := typedjson.Decode(specJSON, &spec, at)
	coverage, coverageErrs := coverageOf(spec, errs)
	p := &Policy{Name: name, Coverage: coverage, order: spec.Order, probeLabels: map[string]string{}}

	decodeFailed := len(errs) > 0
	errs = append(errs, coverageErrs...)
	switch {
	case len(spec.Steps) > maxSteps:
		errs = append(errs, field.TooMany(at.Child("steps"), len(spec.Steps), maxSteps))
	case len(spec.Exemptions) > maxExemptions:
		errs = append(errs, field.TooMany(at.Child("exemptions"), len(spec.Exemptions), maxExemptions))
	case len(spec.Steps) == 0 && !decodeFailed:
		errs = append(errs, field.Required(at.Child("steps"), "a policy needs at least one step"))
	default:
		for i, declared := range spec.Steps {
			errs = append(errs, c.loadStep(p, declared, at.Child("steps").Index(i))...)
		}
		for i, exemption := range spec.Exemptions {
			errs = append(errs, p.exempt(exemption, at.Child("exemptions").Index(i))...)
		}
	}
	if slices.ContainsFunc(errs, func(err *field.Error) bool { return err.Origin != typecheck.Origin }) {
		p.Problems, p.steps = errs, nil
	} else {
		p.TypeErrors = errs
	}
	p.forcedLabels = sync.OnceValue(func() map[string]StepRef {
		_, result := probe(context.Background(), p)
		return labelsWritten(result)
	})
	return p
}

func (c *Catalog) loadStep(p *Policy, declared v1alpha1.Step, at *field.Path) field.ErrorList {
	s := &step{ref: StepRef{Policy: p.Name, Step: cmp.Or(declared.Name, declared.Uses)}, path: at}
	var errs field.ErrorList
	if declared.Name != "" && !stepName.MatchString(declared.Name) {
		errs = append(errs, field.Invalid(at.Child("name"), declared.Name, "must match "+stepName.String()))
	}
	if declared.Name != "" && len(p.stepsNamed(declared.Name)) > 0 {
		errs = append(errs, field.Duplicate(at.Child("name"), declared.Name))
	}
	p.steps = append(p.steps, s)

	entry, known := c.entries[declared.Uses]
	if !known {
		return append(errs, field.Invalid(at.Child("uses"), declared.Uses, "unknown step"+typedjson.Suggest(declared.Uses, c.Names())))
	}
	if !entry.builtin {
		s.runner.timeout = c.StepTimeout
	}
	settings := []byte("{}")
	if declared.With != nil && len(declared.With.Raw) > 0 {
		settings = declared.With.Raw
	}
	var loaded plugin.Step
	var problems field.ErrorList
	if err := s.runner.run(context.Background(), func(context.Context) error {
		loaded = entry.New()
		if problems = typedjson.Decode(settings, loaded, at.Child("with")); len(problems) == 0 {
			problems = loaded.Load(at.Child("with"))
		}
		return nil
	}); err != nil {
		summary, _, _ := strings.Cut(err.Error(), "\n")
		return append(errs, field.InternalError(at, errors.New(summary)))
	}
	s.mutator, _ = loaded.(plugin.Mutator)
	s.checker, _ = loaded.(plugin.Checker)
	addProbeLabels(p.probeLabels, settings)
	return append(errs, problems...)
}

func (p *Policy) stepsNamed(name string) []*step {
	return slices.DeleteFunc(slices.Clone(p.steps), func(s *step) bool { return s.ref.Step != name })
}

func (p *Policy) exempt(e v1alpha1.Exemption, at *field.Path) field.ErrorList {
	var errs field.ErrorList
	switch named := p.stepsNamed(e.Step); len(named) {
	case 0:
		var names []string
		for _, s := range p.steps {
			names = append(names, s.ref.Step)
		}
		errs = append(errs, field.Invalid(at.Child("step"), e.Step, "the policy has no such step"+typedjson.Suggest(e.Step, names)))
	case 1:
		named[0].exemptions = append(named[0].exemptions, e)
	default:
		errs = append(errs, field.Invalid(at.Child("step"), e.Step,
			"several steps have that name; give the intended step a unique name"))
	}
	if len(validation.IsDNS1123Label(e.Namespace)) > 0 {
		errs = append(errs, field.Invalid(at.Child("namespace"), e.Namespace, "must be the name of one namespace"))
	}
	if len(validation.IsDNS1123Subdomain(e.ServiceAccount)) > 0 {
		errs = append(errs, field.Invalid(at.Child("serviceAccount"), e.ServiceAccount, "must be the name of one service account"))
	}
	if strings.TrimSpace(e.Reason) == "" {
		errs = append(errs, field.Required(at.Child("reason"), "say why the exemption exists"))
	}
	if len(e.Reason) > maxReason {
		errs = append(errs, field.TooLong(at.Child("reason"), e.Reason, maxReason))
	}
	return errs
}

func (s *step) exempts(namespace, serviceAccount string, now time.Time) bool {
	return slices.ContainsFunc(s.exemptions, func(e v1alpha1.Exemption) bool {
		return e.Namespace == namespace && e.ServiceAccount == serviceAccount && (e.Expires == nil || now.Before(e.Expires.Time))
	})
}
