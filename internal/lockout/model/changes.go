package model

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
)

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

// Filter returns the changes to the objects that keep accepts.
func (c Changes) Filter(keep func(Subject) bool) Changes {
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

// For returns the changes to one object.
func (c Changes) For(subject Subject) Changes {
	return c.Filter(func(s Subject) bool { return s == subject })
}
