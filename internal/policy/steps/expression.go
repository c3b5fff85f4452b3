package steps

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types/ref"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/apiserver/pkg/cel/library"
	"k8s.io/apiserver/pkg/cel/mutation"

	"github.com/narthex-dev/narthex/internal/typedjson"
	"github.com/narthex-dev/narthex/plugin"
)

const (
	objectVar    = "object"
	oldObjectVar = "oldObject"
	namespaceVar = "namespaceObject"
	requestVar   = "request"
	tenantVar    = "tenant"
)

// celEnvironment is that of the API server's admission policies. Its version is
// pinned so that a library upgrade does not change which policies load.
var celEnvironment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{common.ResolverEnvOption(&mutation.DynamicTypeResolver{}), library.JSONPatch()}
	for _, name := range []string{objectVar, oldObjectVar, namespaceVar, requestVar, tenantVar} {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	set, err := environment.MustBaseEnvSet(version.MajorMinor(1, 34)).
		Extend(environment.VersionedOptions{IntroducedVersion: version.MajorMinor(1, 0), EnvOptions: options})
	if err != nil {
		return nil, err
	}
	return set.Env(environment.NewExpressions)
})

// expression is compiled CEL over a pod.
type expression struct {
	program cel.Program
	reads   map[string]bool
}

// compile compiles source, whose result must be able to have the type want.
func compile(at *field.Path, source string, want *cel.Type) (*expression, field.ErrorList) {
	if strings.TrimSpace(source) == "" {
		return nil, field.ErrorList{field.Required(at, "")}
	}
	env, err := celEnvironment()
	if err != nil {
		return nil, field.ErrorList{field.InternalError(at, err)}
	}
	ast, issues := env.Compile(source)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, field.ErrorList{typedjson.Problem(at, fmt.Sprintf("CEL line %d, column %d: %s",
			max(first.Location.Line(), 1), max(first.Location.Column(), 0)+1, first.Message))}
	}
	if got := ast.OutputType(); got != cel.DynType && !want.IsAssignableType(got) {
		return nil, field.ErrorList{typedjson.Problem(at, fmt.Sprintf("must give %s, not %s", want, got))}
	}
	e := &expression{reads: map[string]bool{}}
	if e.program, err = env.Program(ast, cel.InterruptCheckFrequency(celconfig.CheckFrequency)); err != nil {
		return nil, field.ErrorList{typedjson.Problem(at, err.Error())}
	}
	for _, reference := range ast.NativeRep().ReferenceMap() {
		e.reads[reference.Name] = true
	}
	return e, nil
}

// evaluate runs the expression on object. An error in CEL itself is a Refusal
// about at, since it follows from the pod: a missing field, or too high a cost.
func (e *expression) evaluate(ctx context.Context, req *plugin.Request, object map[string]any, at *field.Path) (ref.Val, error) {
	if e.reads[namespaceVar] && req.Namespace.LabelsUnknown {
		return nil, plugin.ErrLabelsUnknown
	}
	vars := map[string]any{
		objectVar: object, oldObjectVar: nil, tenantVar: nil, requestVar: requestValue(req),
		namespaceVar: map[string]any{"metadata": map[string]any{"name": req.Namespace.Name, "labels": req.Namespace.Labels}},
	}
	if req.Tenant != nil {
		vars[tenantVar] = map[string]any{"name": req.Tenant.Name, "labels": req.Tenant.Labels}
	}
	if e.reads[oldObjectVar] && req.Old != nil {
		old, err := req.OldObject()
		if err != nil {
			return nil, err
		}
		vars[oldObjectVar] = old
	}
	value, _, err := e.program.ContextEval(ctx, vars)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, plugin.Refuse(at, "the policy's expression failed on this pod").WithDetail("%s", redactCELError(err))
	}
	return value, nil
}

// redactCELError keeps the errors that quote only names and types. Others, such
// as a failed conversion, may quote a value, and a pod's values may be secrets.
func redactCELError(err error) string {
	for _, harmless := range []string{
		"no such key", "no such overload", "no such attribute", "index out of", "operation cancelled", "division by zero",
		"optional.none()",
	} {
		if strings.HasPrefix(err.Error(), harmless) {
			return err.Error()
		}
	}
	return "a function could not use the value that it was given"
}

func requestValue(req *plugin.Request) map[string]string {
	value := map[string]string{"namespace": req.Namespace.Name, "operation": "UPDATE"}
	switch req.Operation {
	case plugin.Create:
		value["operation"] = "CREATE"
	case plugin.AddEphemeralContainers:
		value["subResource"] = "ephemeralcontainers"
	case plugin.Resize:
		value["subResource"] = "resize"
	case plugin.Update:
	}
	return value
}
