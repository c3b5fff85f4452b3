package integration

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestAPodCanBeAppliedAgainAndGivenANewImage(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep, "{uses: env, with: {vars: [{name: MODE, value: forced}]}}", "{uses: tolerations, with: {add: [{key: pool, operator: Exists}]}}",
		`{uses: patch, with: {expression: '["containers", "initContainers"].map(list, object.spec[?list].orValue([]).transformList(i, c,
  !c.image.startsWith("mirror/"), JSONPatch{op: "replace", path: "/spec/" + list + "/" + string(i) + "/image", value: "mirror/" + c.image})).flatten()'}}`)
	written := []string{
		"nodeSelector: {pool: own}", "tolerations: [{key: own, operator: Exists}]",
		"containers: [{name: app, image: a, env: [{name: MODE, value: own}]}]",
	}
	pod := f.pod("p", append(written, "schedulerName: none")...)
	f.must(f.Create(t.Context(), pod))
	created := pod.DeepCopy()
	f.Warnings()

	// This is what kubectl sends for an unchanged file: each value that differs from the stored one.
	f.must(f.patch(pod, "", "spec: {"+strings.Join(written, ", ")+"}"))
	want(f, pod.Spec.Containers, created.Spec.Containers)
	want(f, comparableText(pod.DeepCopy()), comparableText(created))
	harness.Contains(t, strings.Join(f.Warnings(), "\n"), "spec.nodeSelector[pool]: is set by the policy")

	f.must(f.patch(pod, "", "spec: {containers: [{name: app, image: b}]}"))
	want(f, pod.Spec.Containers[0].Image, "mirror/b")
}

func TestAStoredPolicyThatFailsTheTypeCheck(t *testing.T) {
	f := newFixture(t)
	const spec = "steps: [" + pinStep +
		`, {uses: require, with: {message: no host names, expression: '!has(object.spec.newer) && !has(object.spec.hostname)'}}]`
	const mistake = `PodSpec has no field "newer"`
	if err := f.Create(t.Context(), f.policy(spec)); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), mistake) {
		t.Fatalf("got %v, want it refused on apply", err)
	}

	// One that was never in force is invalid like any other.
	f.storeUnvalidated(spec)
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonRefusing)
	f.awaitError("the policy is invalid")

	// A release without the type check has put it in force, and noted that in the status.
	start, stored := f.stopNarthex(), f.policy(spec)
	f.Reload(t, stored)
	f.must(unstructured.SetNestedMap(stored.Object,
		map[string]any{"generation": stored.GetGeneration(), "spec": stored.Object["spec"]}, "status", "lastGood"))
	f.must(f.Status().Update(t.Context(), stored))
	start()
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonTypeErrors)
	f.awaitPool("sandbox")
	f.refuse(f.pod("p", "hostname: h"), "no host names")
	harness.Contains(t, narthexExits(t, 1, "status"), f.name+": The policy runs as it did before", mistake)
	harness.Eventually(t, "an event", func() error {
		var events corev1.EventList
		f.must(f.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": f.name, "reason": v1alpha1.ReasonTypeErrors}))
		return harness.Expect(strings.Contains(fmt.Sprint(events.Items), mistake), events.Items)
	})
}

// The second pass finds the sidecar with the API server's additions and the later steps' edits.
func TestASidecarGivesNoWarningAboutItself(t *testing.T) {
	f := newFixture(t)
	f.enforce(`{uses: sidecar, with: {container: {name: side, image: side, resources: {limits: {cpu: 1}}, volumeMounts: [{name: v, mountPath: /v}]},
  volumes: [{name: v, configMap: {name: c}}]}}`, envStep, "{uses: securityDefaults}")
	f.Warnings()
	f.admit(f.pod("p"))
	want(f, f.Warnings(), nil)
}
