package policy

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
)

// drift turns each difference between pod and what the mutations made of it
// into a finding against the last step that wrote the field. Comparing the ends
// of the pass, not of each step, is what lets a later step overrule an earlier one.
func drift(pod *corev1.Pod, result Result, word func(podjson.Kind) (Cause, string)) []Finding {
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
		// A shifted list position can hide the writer; the finding must stand anyway.
		writer := len(result.Records) - 1
		for i, fields := range slices.Backward(written) {
			if fields.Touches(change.Field) {
				writer = i
				break
			}
		}
		cause, message := word(change.Kind)
		found[n] = Finding{StepRef: result.Records[writer].StepRef, Cause: cause, Field: change.Field, Message: message}
	}
	return found
}

// replacedBySidecars reports each init container that lost something to a sidecar of its name.
// It compares the ends of the pass too, since later steps edit a sidecar again on each one.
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
				StepRef: result.placedBy[i], Cause: Notice, Field: at, Message: "replaced the init container " + name + ", whose name is reserved",
			})
		}
	}
	return found
}

// enforced and proposed word a change without its value, which may be a secret.
func enforced(kind podjson.Kind) (Cause, string) {
	return Refused, "is not as the policy sets it; the step would " + string(kind) + " it"
}

func proposed(kind podjson.Kind) (Cause, string) {
	return Notice, "would " + string(kind) + " it"
}

func overruled(podjson.Kind) (Cause, string) {
	return Notice, "is set by the policy, and not as the request has it"
}
