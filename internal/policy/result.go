package policy

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
	"github.com/narthex-dev/narthex/plugin"
)

// Result is what the chain made of one pod.
type Result struct {
	// Pod is the pod after every mutation.
	Pod *corev1.Pod
	// Records has one entry for each mutation that ran, in order.
	Records []Record
	// Sidecars names the containers that the steps placed.
	Sidecars []string
	// Exempted lists the steps that an exemption skipped.
	Exempted []StepRef
	// Failures refuse the pod.
	Failures []Finding
	// Warnings do not.
	Warnings []Finding

	// placedBy has the step that placed each of Sidecars.
	placedBy []StepRef
}

// Record holds the pod on both sides of one step.
type Record struct {
	StepRef
	Before, After *corev1.Pod
}

// Changes lists what the step added, changed, moved and removed.
func (r Record) Changes() []podjson.Change { return podjson.Changes(r.Before, r.After) }

// Cause says what kind of trouble a Finding reports.
type Cause string

const (
	// Refused is a step's verdict on the pod.
	Refused Cause = "refused"
	// Errored is a step or policy that could not run.
	Errored Cause = "error"
	// Undetermined is a policy that needs namespace labels that nobody gave.
	Undetermined Cause = "unjudged"
	// Notice is a remark that refuses nothing.
	Notice Cause = "noted"
)

// Finding is one thing that one step has to say about a pod.
type Finding struct {
	StepRef
	Cause Cause
	Field podjson.Field
	// Message is safe for the pod's author to read.
	Message string
	// Detail is for the operator only.
	Detail string

	conflict bool
}

// String gives the policy, step, field and message, never the detail.
func (f Finding) String() string {
	parts := []string{f.StepRef.String()}
	if f.Field != "" {
		parts = append(parts, string(f.Field))
	}
	return strings.Join(append(parts, f.Message), ": ")
}

func (r StepRef) String() string {
	if r.Step == "" {
		return fmt.Sprintf("policy %q", r.Policy)
	}
	return fmt.Sprintf("policy %q, step %q", r.Policy, r.Step)
}

// findings sorts a step's error, which may be several joined, into findings.
func findings(ref StepRef, err error) []Finding {
	if err == nil {
		return nil
	}
	if !errors.Is(err, errTimeout) {
		for wrapped := err; wrapped != nil; wrapped = errors.Unwrap(wrapped) {
			if joined, ok := wrapped.(interface{ Unwrap() []error }); ok {
				var all []Finding
				for _, one := range joined.Unwrap() {
					all = append(all, findings(ref, one)...)
				}
				if len(all) > 0 {
					return all
				}
			}
		}
	}
	f := Finding{StepRef: ref, Cause: Errored}
	switch refusal, refused := errors.AsType[*plugin.Refusal](err); {
	case refused && refusal == nil:
		f.Message, f.Detail = "the step could not run", "it returned a nil *plugin.Refusal as an error"
	case refused:
		f.Cause, f.Field, f.conflict = Refused, podjson.Field(refusal.Field), refusal.Conflict
		f.Message, f.Detail = refusal.Message, refusal.Detail
	case errors.Is(err, plugin.ErrLabelsUnknown):
		f.Cause, f.Message = Undetermined, "cannot be judged without the namespace's labels"
	case errors.Is(err, errTimeout):
		f.Message, f.Detail = "the step timed out", err.Error()
	default:
		f.Message, f.Detail = "the step could not run", err.Error()
	}
	return []Finding{f}
}
