// Package seal turns a workload into a webhook match condition that skips the
// webhook for the creation of that workload's exact pod, and for nothing else.
package seal

import (
	"fmt"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/narthex-dev/narthex/internal/poddefault"
)

const restartedAt = "kubectl.kubernetes.io/restartedAt"

// Deployment returns CEL that is false exactly when a pod of d is being created.
//
// An error in a match condition would refuse unrelated pods. So this tests the
// request before the object, and presence and size before every index.
func Deployment(d *appsv1.Deployment) (string, error) {
	pod := &corev1.Pod{Spec: *d.Spec.Template.Spec.DeepCopy()}
	poddefault.Apply(pod)
	spec, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&pod.Spec)
	if err != nil {
		return "", fmt.Errorf("sealing Deployment %s/%s: %w", d.Namespace, d.Name, err)
	}
	token, err := runtime.DefaultUnstructuredConverter.ToUnstructured(new(poddefault.TokenVolume("")))
	if err != nil {
		return "", err
	}
	return "!(" + and(
		`request.operation == "CREATE"`,
		`request.?subResource.orValue("") == ""`,
		`request.?namespace.orValue("") == `+strconv.Quote(d.Namespace),
		stringMap("object.metadata.?labels.orValue({})", d.Spec.Template.Labels, appsv1.DefaultDeploymentUniqueLabelKey, `^[a-z0-9]{1,10}$`),
		stringMap("object.metadata.?annotations.orValue({})", d.Spec.Template.Annotations, restartedAt, `^[0-9T:Z+-]{20,25}$`),
		podSpec("object.spec", spec, token),
	) + ")", nil
}

// stringMap matches want, but lets one key come and go with any value that fits pattern.
func stringMap(at string, want map[string]string, varying, pattern string) string {
	members := map[string]any{}
	for key, value := range want {
		members[key] = value
	}
	return object(at, members, map[string]string{
		varying: fmt.Sprintf("(!(%q in %s) || %s[%q].matches(%q))", varying, at, at, varying, pattern),
	})
}

func podSpec(at string, spec, token map[string]any) string {
	tokenVolume := func(at string) string { return tokenNamed(at, token) }
	tokens := 1
	if spec["automountServiceAccountToken"] == false {
		tokens = 0
	}
	container := func(at string, want any) string {
		members, _ := want.(map[string]any)
		return object(at, members, map[string]string{"volumeMounts": list(at, "volumeMounts", members, equal, tokens, tokenMount)})
	}
	return object(at, spec, map[string]string{
		"containers":     list(at, "containers", spec, container, 0, nil),
		"initContainers": list(at, "initContainers", spec, container, 0, nil),
		"volumes":        list(at, "volumes", spec, equal, tokens, tokenVolume),
		"tolerations":    list(at, "tolerations", spec, equal, 2, nodeFailureToleration),
		// The API server derives these from the classes, and refuses any other value.
		"priority": "", "preemptionPolicy": "", "overhead": "",
	})
}

func tokenMount(at string) string {
	return tokenNamed(at, map[string]any{"mountPath": poddefault.TokenMountPath, "readOnly": true})
}

func tokenNamed(at string, rest map[string]any) string {
	return object(at, rest, map[string]string{"name": fmt.Sprintf(`%s.?name.orValue("").startsWith(%q)`, at, poddefault.TokenVolumePrefix)})
}

func nodeFailureToleration(at string) string {
	return object(at, map[string]any{"operator": "Exists", "effect": "NoExecute"}, map[string]string{
		"key":               fmt.Sprintf(`%s.?key.orValue("") in [%q, %q]`, at, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable),
		"tolerationSeconds": fmt.Sprintf("has(%s.tolerationSeconds)", at), // a flag of the API server sets the time
	})
}
