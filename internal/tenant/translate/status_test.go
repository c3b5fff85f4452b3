package translate

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestPodStatus(t *testing.T) {
	for name, c := range map[string]struct{ source, host, want string }{
		"addresses and phase": {host: `{phase: Running, podIP: 10.0.0.1, nominatedNodeName: hidden}`, want: `{phase: Running, podIP: 10.0.0.1}`},
		"a known reason": {host: `{reason: Evicted, message: hidden}`,
			want: `{reason: Evicted, message: The pod was evicted from its node.}`},
		"an unknown reason": {host: `{reason: Hidden, message: hidden}`, want: `{}`},
		"a sidecar": {host: `{containerStatuses: [{name: sidecar}, {name: app, image: "app:1", imageID: id, restartCount: 2}]}`,
			want: `{containerStatuses: [{name: app, image: "app:1", imageID: id, restartCount: 2}]}`},
		"the kubelet's message": {host: `{containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull, message: hidden}}}]}`,
			want: `{containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull}}}]}`},
		"the container's own message": {
			host: `{containerStatuses: [{name: app, state: {terminated: {reason: Error, message: own}},
  lastState: {terminated: {reason: StartError, message: hidden}}}]}`,
			want: `{containerStatuses: [{name: app, state: {terminated: {reason: Error, message: own}}, lastState: {terminated: {reason: StartError}}}]}`},
		"conditions": {host: `{conditions: [{type: hidden, status: "True"}, {type: PodScheduled, status: "True"},
  {type: Ready, status: "False", reason: ReadinessGatesNotReady, message: hidden}]}`,
			want: `{conditions: [{type: Ready, status: "False", reason: ContainersNotReady, message: The pod is not ready.}]}`},
		"a gate on the host": {host: `{conditions: [{type: PodScheduled, status: "False", reason: SchedulingGated, message: hidden}]}`,
			want: `{conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: The pod is waiting for a node.}]}`},
		"a resize that has ended": {source: `status: {conditions: [{type: PodResizePending, status: "True"}, {type: own, status: "True"}]}`,
			host: `{}`, want: `{conditions: [{type: own, status: "True"}]}`},
		"a finished pod stays finished": {source: `status: {phase: Failed}`, host: `{phase: Running}`, want: `{phase: Failed}`},
	} {
		t.Run(name, func(t *testing.T) {
			source := sourcePod(t, c.source)
			host := hostPod(t, tenantWith(t, withRange), source, addSidecar)
			host.Status = *parse[corev1.PodStatus](t, c.host)
			expectYAML(t, PodStatus(source, host), c.want)
		})
	}
}

func TestAnImageThatAPolicyRewroteStaysHidden(t *testing.T) {
	source := sourcePod(t, "")
	host := hostPod(t, tenantWith(t, withRange), source, func(p *corev1.Pod) { p.Spec.Containers[0].Image = "mirror/app:1" })
	host.Status = *parse[corev1.PodStatus](t, `containerStatuses: [{name: app, image: "mirror/app:1", imageID: mirror/app@sha256}]`)
	expectYAML(t, PodStatus(source, host), `containerStatuses: [{name: app, image: "app:1"}]`)
}

func TestFinalPodStatus(t *testing.T) {
	const (
		notReady = `{type: Ready, status: "False", reason: PodFailed, lastTransitionTime: "2026-01-02T00:00:00Z"}`
		lost     = `{type: DisruptionTarget, status: "True", reason: LostOnHost, lastTransitionTime: "2026-01-02T00:00:00Z"}`
	)
	for name, c := range map[string]struct{ source, final, want string }{
		"lost unseen":        {want: `{phase: Failed, conditions: [` + lost + `, ` + notReady + `]}`},
		"lost while running": {final: `{phase: Running}`, want: `{phase: Failed, conditions: [` + lost + `, ` + notReady + `]}`},
		"deleted":            {source: `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`, want: `{phase: Failed, conditions: [` + notReady + `]}`},
		"succeeded":          {final: `{phase: Succeeded}`, want: `{phase: Succeeded}`},
	} {
		t.Run(name, func(t *testing.T) {
			var final *corev1.Pod
			if c.final != "" {
				final = parse[corev1.Pod](t, "status: "+c.final)
			}
			expectYAML(t, FinalPodStatus(sourcePod(t, c.source), final, time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)), c.want)
		})
	}
}

func TestOnlyTheTenantsOwnReadinessGatesGoToTheHost(t *testing.T) {
	tenant := tenantWith(t, withRange)
	source := sourcePod(t, `{spec: {readinessGates: [{conditionType: own}, {conditionType: same}, {conditionType: Ready}]},
  status: {conditions: [{type: own, status: "True", message: a}, {type: same, status: "True"}, {type: Ready, status: "True"},
    {type: operators, status: "True"}]}}`)
	host := hostPod(t, tenant, source, func(p *corev1.Pod) {
		p.Spec.ReadinessGates = append(p.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: "operators"})
		p.Status.Conditions = []corev1.PodCondition{{Type: "same", Status: corev1.ConditionTrue}}
	})
	expectYAML(t, tenant.ChangedReadinessGates(source, host), `[{type: own, status: "True"}]`)
}

func TestPodEvents(t *testing.T) {
	host := hostPod(t, tenantWith(t, withRange), sourcePod(t, ""), addSidecar)
	for event, want := range map[string]string{
		`{reason: FailedMount, message: hidden}`:                                     "A volume could not be mounted yet.",
		`{reason: Started, involvedObject: {fieldPath: "spec.containers{app}"}}`:     "Started container app.",
		`{reason: Started, involvedObject: {fieldPath: "spec.containers{sidecar}"}}`: "",
		`{reason: Hidden}`: "",
		`{reason: FailedMount, involvedObject: {uid: an-earlier-pod-of-the-same-name}}`: "",
	} {
		if got := PodEvent(parse[corev1.Event](t, event), host); got != want {
			t.Errorf("%s gave %q, want %q", event, got, want)
		}
	}
}
