package steps

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

// containerLists are the lists of containers that a new pod can have.
var containerLists = []string{"initContainers", "containers"}

func fieldsOf(at *field.Path) string { return plugin.Literal([]string{at.String()}) }

func orElse(value, otherwise string) string {
	return fmt.Sprintf("(%[1]s == null ? dyn(%[2]s) : %[1]s)", value, otherwise)
}

func listOf(items ...string) string {
	if len(items) == 0 {
		return "[]"
	}
	return "[dyn(" + strings.Join(items, "), dyn(") + ")]"
}

// withMember returns an object of constants with one more member.
func withMember[T any](constants T, name, value string) string {
	rest := strings.TrimPrefix(plugin.Literal(constants), "{")
	if rest != "}" {
		rest = ", " + rest
	}
	return fmt.Sprintf("{%q: dyn(%s)%s", name, value, rest)
}

// withItem is the CEL form of appendMissing.
func withItem(list, item string) string {
	return fmt.Sprintf("(%[2]s in %[1]s ? %[1]s : %[1]s + [%[2]s])", list, item)
}

// editContainers replaces each container with the CEL expression edited, in which the container is c.
func editContainers(p plugin.Program, edited string) {
	for _, list := range containerLists {
		p.Set(fmt.Sprintf("%[1]s == null ? %[1]s : dyn(%[1]s.map(c, %[2]s))", p.Get("spec", list), edited), "spec", list)
	}
}

// containerField returns CEL for the path of a field of the container c.
func containerField(list, rest string) string {
	return plugin.Literal("spec."+list+"[") + " + c.name + " + plugin.Literal("]."+rest)
}

// allContainers returns CEL for the list of a new pod's init and regular containers.
func allContainers(p plugin.Program) string {
	return p.Let(orElse(p.Get("spec", containerLists[0]), "[]") + " + " + orElse(p.Get("spec", containerLists[1]), "[]"))
}
