package lockout

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
)

// Prescription is what it takes to make a cluster recover.
type Prescription struct {
	Changes
	// Passes let the changed templates past webhooks that are down. They are
	// needed only until those templates' pods exist.
	Passes []ConditionChange
	Cures  []Cure
	// Dropped has a sentence for each seal that was pruned.
	Dropped []string
	// Notes say what could not be verified, and what may undo the cure.
	Notes []string
	// Obstacles say why a workload may not be sealed.
	Obstacles []string
	// After is the check of the cluster with the changes made.
	After *Result
}

// Cured reports whether no known way to lock remains.
func (p *Prescription) Cured() bool { return p.After.Verdict == Recovers || p.After.Verdict == Unknown }

// Cure is one request that some webhooks no longer get.
type Cure struct {
	// Covers names the request.
	Covers   string
	Webhooks []Subject
	// GivesUp is empty for a pod's seal. All of those trust the same things.
	GivesUp string
}

// Changes are edits to webhook configurations and workloads. The record that
// "seal --apply" writes holds them in this form.
type Changes struct {
	Conditions []ConditionChange `json:"conditions,omitempty"`
	Templates  []TemplateChange  `json:"templates,omitempty"`
}

// ConditionChange edits the match conditions of one webhook.
type ConditionChange struct {
	Configuration Subject                      `json:"configuration"`
	Webhook       string                       `json:"webhook"`
	Add           []admissionv1.MatchCondition `json:"add,omitempty"`
	Remove        []admissionv1.MatchCondition `json:"remove,omitempty"`
}

// TemplateChange replaces a workload's pod template.
type TemplateChange struct {
	Workload Subject                `json:"workload"`
	Before   corev1.PodTemplateSpec `json:"before"`
	After    corev1.PodTemplateSpec `json:"after"`
}

// Subjects lists the objects that change, in the order in which to change them.
func (c Changes) Subjects() (subjects []Subject) {
	for _, change := range c.Conditions {
		if !slices.Contains(subjects, change.Configuration) {
			subjects = append(subjects, change.Configuration)
		}
	}
	for _, change := range c.Templates {
		subjects = append(subjects, change.Workload)
	}
	return subjects
}

// Where returns the changes to the objects that keep accepts.
func (c Changes) Where(keep func(Subject) bool) Changes {
	return Changes{
		Conditions: slices.DeleteFunc(slices.Clone(c.Conditions), func(change ConditionChange) bool { return !keep(change.Configuration) }),
		Templates:  slices.DeleteFunc(slices.Clone(c.Templates), func(change TemplateChange) bool { return !keep(change.Workload) }),
	}
}

// Reversed returns the changes that undo c.
func (c Changes) Reversed() (reversed Changes) {
	for _, change := range c.Conditions {
		change.Add, change.Remove = change.Remove, change.Add
		reversed.Conditions = append(reversed.Conditions, change)
	}
	for _, change := range c.Templates {
		change.Before, change.After = change.After, change.Before
		reversed.Templates = append(reversed.Templates, change)
	}
	return reversed
}

// Stored reports whether s came from a cluster, not from a file.
func (s Subject) Stored() bool { return s.File == "" }
