package compile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/kube/scope"
	"github.com/narthex-dev/narthex/plugin"
)

const always, never, null, none = "true", "false", "null", "[]"

var (
	variableName = regexp.MustCompile(`variables\.v\d+`)
	// needsNoVariable matches a variable or a short constant.
	needsNoVariable = regexp.MustCompile(`^(variables\.v\d+|true|false|\[\]|"[-./\w]*")$`)
)

// variables are the policy's CEL variables, which the API server evaluates lazily. Equal expressions share one variable.
type variables struct {
	all    []admissionv1.Variable
	byText map[string]string
}

func (v *variables) Let(expression string) string {
	if needsNoVariable.MatchString(expression) {
		return expression
	}
	if v.byText[expression] == "" {
		name := fmt.Sprint("v", len(v.all))
		v.all = append(v.all, admissionv1.Variable{Name: name, Expression: "dyn(" + expression + ")"})
		v.byText[expression] = "variables." + name
	}
	return v.byText[expression]
}

func (v *variables) usedBy(expression string) (used []admissionv1.Variable) {
	needed := map[string]bool{}
	note := func(text string) {
		for _, name := range variableName.FindAllString(text, -1) {
			needed[name] = true
		}
	}
	note(expression)
	for _, variable := range slices.Backward(v.all) {
		if needed["variables."+variable.Name] {
			used = append(used, variable)
			note(variable.Expression)
		}
	}
	slices.Reverse(used)
	return used
}

// combine joins terms with an operator, leaving out its identity element. It
// builds a balanced tree, since the parser's depth is limited.
func combine(operator, neutral string, terms ...string) string {
	terms = slices.DeleteFunc(slices.Clone(terms), func(term string) bool { return term == neutral })
	switch half := len(terms) / 2; len(terms) {
	case 0:
		return neutral
	case 1:
		return terms[0]
	default:
		return "(" + combine(operator, neutral, terms[:half]...) + " " + operator + " " + combine(operator, neutral, terms[half:]...) + ")"
	}
}

func allOf(terms ...string) string  { return combine("&&", always, terms...) }
func anyOf(terms ...string) string  { return combine("||", never, terms...) }
func concat(lists ...string) string { return combine("+", none, lists...) }

func not(term string) string {
	if term == never {
		return always
	}
	return "!(" + term + ")"
}

func isEmpty(list string) string {
	if list == none {
		return always
	}
	return "size(" + list + ") == 0"
}

func choose(condition, then, otherwise string) string {
	switch {
	case condition == always || then == otherwise:
		return then
	case condition == never:
		return otherwise
	default:
		return "(" + condition + " ? dyn(" + then + ") : " + otherwise + ")"
	}
}

// differs returns a != b. It folds a string constant against null, which the type checker would reject.
func differs(a, b string) string {
	if a == b {
		return never
	}
	if strings.HasPrefix(a, `"`) && b == null {
		return always
	}
	return a + " != " + b
}

func labelsOf(subject scope.Subject) string {
	if subject == scope.Namespace {
		return "namespaceObject.metadata.?labels"
	}
	return "object.metadata.?labels"
}

// inScope returns CEL that is true for the pods in s. It omits the requirements that given already implies.
func inScope(s, given scope.Scope) string {
	var terms []string
	for _, r := range s {
		if given.And(r.Not()).Empty() {
			continue
		}
		label := labelsOf(r.Subject) + "[?" + plugin.Literal(r.Key) + "]"
		term := label + ".hasValue()"
		if len(r.Values) > 0 {
			// optMap would be shorter, but Kubernetes 1.30 cannot compile it on an optional index.
			term = allOf(term, label+".value() in "+plugin.Literal(r.Values))
		}
		if r.Operator == metav1.LabelSelectorOpNotIn || r.Operator == metav1.LabelSelectorOpDoesNotExist {
			term = not(term)
		}
		terms = append(terms, term)
	}
	return allOf(terms...)
}
