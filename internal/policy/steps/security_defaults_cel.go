package steps

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/narthex-dev/narthex/plugin"
)

func membersOf[T any](object T) (members map[string]json.RawMessage, err error) {
	data, err := json.Marshal(object)
	if err == nil {
		err = json.Unmarshal(data, &members)
	}
	return members, err
}

func (s *securityDefaults) CompileMutation(p plugin.Program) error {
	forPod, podErr := membersOf(s.Pod)
	forContainers, containerErr := membersOf(s.Container)
	if err := cmp.Or(podErr, containerErr); err != nil {
		return err
	}
	allowed := func(name string) string {
		if name == "runAsNonRoot" || name == "windowsOptions" {
			return "true"
		}
		return p.Get("spec", "os", "name") + ` != "windows"`
	}
	for _, name := range sortedKeys(forPod) {
		filled := fmt.Sprintf("%[1]s == null && %[2]s ? dyn(%[3]s) : %[1]s",
			p.Get("spec", "securityContext", name), allowed(name), plugin.Literal(forPod[name]))
		p.Set(filled, "spec", "securityContext", name)
	}
	if len(forContainers) == 0 {
		return nil
	}
	var applying []string
	for _, name := range sortedKeys(forContainers) {
		applying = append(applying, fmt.Sprintf("%q: %s && %s == null", name, allowed(name), p.Get("spec", "securityContext", name)))
	}
	shared := p.Let(fmt.Sprintf("dyn(%s).transformMap(name, value, {%s}[name], value)",
		plugin.Literal(forContainers), strings.Join(applying, ", ")))
	const escalates = `(own.?privileged.orValue(false) || "CAP_SYS_ADMIN" in own.?capabilities.add.orValue([]))`
	defaults := shared + `.transformMap(name, value, name != "allowPrivilegeEscalation" || !` + escalates + ", value)"
	dropping := plugin.Merge("own", `{"capabilities": `+plugin.Merge("own.capabilities", `{"drop": `+shared+".capabilities.drop}")+"}")
	own := fmt.Sprintf("has(own.capabilities) && !has(own.capabilities.drop) && %s.?capabilities.?drop.hasValue() ? dyn(%s) : own", shared, dropping)
	editContainers(p, fmt.Sprintf("[c.?securityContext.orValue({})].map(own, %s).map(filled, size(filled) == 0 ? c : dyn(%s))[0]",
		plugin.Merge(defaults, own), plugin.Merge("c", `{"securityContext": filled}`)))
	return nil
}
