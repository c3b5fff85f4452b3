package seal

import (
	"fmt"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apiserver/pkg/cel/environment"
)

// Matches reports whether a seal matches pod, so that creating it in namespace skips the webhook.
func Matches(seal, namespace string, pod map[string]any) (bool, error) {
	// The oldest API server that a seal must work on.
	env, err := environment.MustBaseEnvSet(version.MajorMinor(1, 30)).NewExpressionsEnv().
		Extend(cel.Variable("object", cel.DynType), cel.Variable("request", cel.DynType))
	if err != nil {
		return false, err
	}
	ast, issues := env.Compile(seal)
	if issues.Err() != nil {
		return false, fmt.Errorf("compiling the seal: %w", issues.Err())
	}
	program, err := env.Program(ast)
	if err != nil {
		return false, fmt.Errorf("compiling the seal: %w", err)
	}
	request := map[string]any{"operation": "CREATE", "namespace": namespace, "resource": map[string]string{"resource": "pods"}}
	called, _, err := program.Eval(map[string]any{"object": pod, "request": request})
	if err != nil {
		return false, fmt.Errorf("evaluating the seal: %w", err)
	}
	return called == types.False, nil
}
