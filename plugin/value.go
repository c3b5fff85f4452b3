package plugin

import (
	"encoding/json"
	"errors"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	fromNamespaceLabel = "fromNamespaceLabel"
	fromTenantLabel    = "fromTenantLabel"
)

// Value is a setting that is either text or taken from a label of the pod's
// Namespace or Tenant. A policy writes it as "sandbox", as {fromNamespaceLabel: pool}
// or as {fromTenantLabel: pool}.
type Value struct {
	Text               string
	FromNamespaceLabel string
	FromTenantLabel    string
}

// UnmarshalJSON reads any form of a Value.
func (v *Value) UnmarshalJSON(data []byte) error {
	var text *string
	if json.Unmarshal(data, &text) == nil && text != nil {
		*v = Value{Text: *text}
		return nil
	}
	var source map[string]string
	if json.Unmarshal(data, &source) == nil && len(source) == 1 && source[fromNamespaceLabel]+source[fromTenantLabel] != "" {
		*v = Value{FromNamespaceLabel: source[fromNamespaceLabel], FromTenantLabel: source[fromTenantLabel]}
		return nil
	}
	return errors.New("must be text (quote numbers and booleans) or {" + fromNamespaceLabel + ": KEY} or {" + fromTenantLabel + ": KEY}")
}

// MarshalJSON writes the form that UnmarshalJSON reads.
func (v Value) MarshalJSON() ([]byte, error) {
	if v.FromNamespaceLabel != "" {
		return json.Marshal(map[string]string{fromNamespaceLabel: v.FromNamespaceLabel})
	}
	if v.FromTenantLabel != "" {
		return json.Marshal(map[string]string{fromTenantLabel: v.FromTenantLabel})
	}
	return json.Marshal(v.Text)
}

// Literal reports whether the value is Text, and so the same for every pod.
func (v Value) Literal() bool { return v.FromNamespaceLabel == "" && v.FromTenantLabel == "" }

// Validate checks the label's key, or passes the text to checkText, which
// returns what is wrong with it. A nil checkText accepts any text.
func (v Value) Validate(at *field.Path, checkText func(string) []string) field.ErrorList {
	given := v.Text
	if v.FromNamespaceLabel != "" {
		at, given, checkText = at.Child(fromNamespaceLabel), v.FromNamespaceLabel, validation.IsQualifiedName
	}
	if v.FromTenantLabel != "" {
		at, given, checkText = at.Child(fromTenantLabel), v.FromTenantLabel, validation.IsQualifiedName
	}
	if checkText == nil {
		return nil
	}
	if problems := checkText(given); len(problems) > 0 {
		return field.ErrorList{field.Invalid(at, given, strings.Join(problems, "; "))}
	}
	return nil
}

// Resolve returns the value for this request's pod. A label that is missing or
// empty gives a Refusal about target, the pod field that needed the value.
func (r *Request) Resolve(v Value, target *field.Path) (string, error) {
	if v.FromTenantLabel != "" {
		if r.Tenant == nil || r.Tenant.Labels[v.FromTenantLabel] == "" {
			return "", Refuse(target, "the pod needs a tenant with the label %q", v.FromTenantLabel)
		}
		return r.Tenant.Labels[v.FromTenantLabel], nil
	}
	if v.FromNamespaceLabel == "" {
		return v.Text, nil
	}
	if text := r.Namespace.Labels[v.FromNamespaceLabel]; text != "" {
		return text, nil
	}
	if r.Namespace.LabelsUnknown {
		return "", ErrLabelsUnknown
	}
	return "", Refuse(target, "the pod's namespace needs the label %q", v.FromNamespaceLabel)
}
