package policy

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
	"github.com/narthex-dev/narthex/plugin"
)

// A stored pod may be older than its policies, and most of its fields are immutable. So an
// update is mutated and checked only in the fields that it changes.

var labelsPath = field.NewPath("metadata", "labels")

// limitToOperation keeps only the edits that the operation allows: edits to the fields that an update changed, and to
// new ephemeral containers. It drops the failures, since Check reports those that concern the request.
func limitToOperation(in *Input, result Result) Result {
	old, requested, mutated := in.Old.Pod, in.Pod.Pod, result.Pod
	pod := requested.DeepCopy()
	if len(result.Records) == 0 {
		return Result{Pod: pod, Exempted: result.Exempted}
	}
	switch in.Operation {
	case plugin.Update:
		pod.Labels = restore(old.Labels, pod.Labels, mutated.Labels)
		pod.Annotations = restore(old.Annotations, pod.Annotations, mutated.Annotations)
		restoreSpec(&old.Spec, &pod.Spec, &withDefaults(mutated).Spec, result.Sidecars)
	case plugin.AddEphemeralContainers:
		edited := map[string]corev1.EphemeralContainer{}
		for _, c := range plugin.NewEphemeralContainers(old, mutated) {
			edited[c.Name] = c
		}
		for i, c := range pod.Spec.EphemeralContainers {
			if replacement, isNew := edited[c.Name]; isNew {
				pod.Spec.EphemeralContainers[i] = replacement
			}
		}
	case plugin.Create, plugin.Resize:
	}
	// If the request conflicts with a forced value, leave it unedited so that Check refuses it.
	touched := podjson.NewFieldSet(podjson.Changes(old, requested))
	if slices.ContainsFunc(result.Failures, func(f Finding) bool { return f.conflict && touched.Touches(f.Field) }) {
		pod = requested
	}
	return Result{Pod: pod, Exempted: result.Exempted, Warnings: drift(requested, Result{Pod: pod, Records: result.Records}, describeOverridden)}
}

func restore(old, requested, mutated map[string]string) map[string]string {
	for _, key := range changedKeys(old, requested) {
		value, wanted := mutated[key]
		switch {
		case !wanted:
			delete(requested, key)
		case requested == nil:
			requested = map[string]string{key: value}
		default:
			requested[key] = value
		}
	}
	return requested
}

func changedKeys(before, after map[string]string) []string {
	if maps.Equal(before, after) {
		return nil
	}
	var keys []string
	for key, value := range after {
		if was, had := before[key]; !had || was != value {
			keys = append(keys, key)
		}
	}
	for key := range before {
		if _, has := after[key]; !has {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// causedByRequest filters the findings of the mutations and of the checks down to those that this request causes.
func (r *pass) causedByRequest(ctx context.Context, mutations, checks []Finding) []Finding {
	if r.in.Operation == plugin.Create || len(mutations)+len(checks) == 0 {
		return append(mutations, checks...)
	}
	old := r.in.Old.Pod
	touched := podjson.NewFieldSet(podjson.Changes(old, r.original))
	if !touched.Touches("spec") && !touched.Touches("metadata.labels") && !touched.Touches("metadata.annotations") {
		return nil // finalizers and owners must stay removable under any policy
	}
	before := r.chain.newPass(r.in, r.in.Old, old, r.modes...)
	// An existing violation is tolerated only if its policy already matched the pod, and its step could run.
	mayPredate := func(f Finding) bool {
		return f.Cause != Errored && slices.ContainsFunc(before.policies, func(p *Policy) bool { return p.Name == f.Policy })
	}
	mutations = slices.DeleteFunc(mutations, func(f Finding) bool { return mayPredate(f) && f.Field != "" && !touched.Touches(f.Field) })
	if len(checks) > 0 && r.in.Operation != plugin.Resize && !imageChanged(old, r.original) {
		failed, _ := before.check(ctx, old)
		inherited := map[Finding]bool{}
		for _, f := range failed {
			inherited[f] = true
		}
		checks = slices.DeleteFunc(checks, func(f Finding) bool { return mayPredate(f) && inherited[f] })
	}
	return append(mutations, checks...)
}

func imageChanged(old, pod *corev1.Pod) bool {
	sameImage := func(a, b corev1.Container) bool { return a.Image == b.Image }
	return !slices.EqualFunc(old.Spec.Containers, pod.Spec.Containers, sameImage) ||
		!slices.EqualFunc(old.Spec.InitContainers, pod.Spec.InitContainers, sameImage)
}
