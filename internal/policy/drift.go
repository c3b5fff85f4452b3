package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
)

// drift reports each difference between pod and the result of the mutations, against the last step that wrote the field.
// It compares the start and the end of the whole pass, so that a later step can override an earlier one.
func drift(pod *corev1.Pod, result Result, describe func(podjson.Kind) (Cause, string)) []Finding {
	changes := podjson.Changes(pod, result.Pod)
	if len(changes) == 0 {
		return nil
	}
	written := make([]podjson.FieldSet, len(result.Records))
	for i, record := range result.Records {
		written[i] = podjson.NewFieldSet(record.Changes())
	}
	found := make([]Finding, len(changes))
	for n, change := range changes {
		// If list positions have shifted, the writer may not be found. The finding then names the last step.
		writer := len(result.Records) - 1
		for i, fields := range slices.Backward(written) {
			if fields.Touches(change.Field) {
				writer = i
				break
			}
		}
		cause, message := describe(change.Kind)
		found[n] = Finding{StepRef: result.Records[writer].StepRef, Cause: cause, Field: change.Field, Message: message}
	}
	return found
}

// replacedBySidecars reports each init container that was overwritten by a sidecar of the same name. Like
// drift it compares the whole pass, since later steps edit a sidecar again on every pass.
func replacedBySidecars(pod *corev1.Pod, result Result) (found []Finding) {
	for i, name := range result.Sidecars {
		if !slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name }) {
			continue
		}
		at := podjson.Field("spec.initContainers[" + name + "]")
		if slices.ContainsFunc(podjson.Changes(pod, result.Pod), func(c podjson.Change) bool {
			return c.Field.Within(at) && (c.Kind == podjson.Changed || c.Kind == podjson.Removed || c.Field == at+".restartPolicy")
		}) {
			found = append(found, Finding{
				StepRef: result.sidecarSteps[i], Cause: Notice, Field: at, Message: "replaced the init container " + name + ", whose name is reserved",
			})
		}
	}
	return found
}

// These functions describe a change without its value, which may be a secret.
func describeEnforced(kind podjson.Kind) (Cause, string) {
	return Refused, "is not as the policy sets it; the step would " + string(kind) + " it"
}

func describeProposed(kind podjson.Kind) (Cause, string) {
	return Notice, "would " + string(kind) + " it"
}

func describeOverridden(podjson.Kind) (Cause, string) {
	return Notice, "is set by the policy, which overrides the requested value"
}
