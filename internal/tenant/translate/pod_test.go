package translate

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

func TestPodRefusals(t *testing.T) {
	for name, c := range map[string]struct{ spec, refusal string }{
		"a plain pod":          {`{}`, ""},
		"the host's network":   {`{hostNetwork: true}`, "spec.hostNetwork is not allowed"},
		"a node name":          {`{nodeName: node-1}`, "spec.nodeName is not allowed"},
		"a privileged one":     {`{containers: [{name: app, securityContext: {privileged: true}}]}`, "privileged"},
		"a reserved name":      {`{initContainers: [{name: narthex-init}]}`, "are reserved"},
		"an unknown mount":     {`{containers: [{name: app, volumeMounts: [{name: certs, mountPath: /a}]}]}`, `has no volume "certs"`},
		"an unknown device":    {`{containers: [{name: app, volumeDevices: [{name: disk, devicePath: /a}]}]}`, `has no volume "disk"`},
		"a resource claim":     {`{containers: [{name: app, resources: {claims: [{name: gpu}]}}]}`, "resources.claims is not allowed"},
		"a hidden node label":  {`{topologySpreadConstraints: [{topologyKey: pool}]}`, "the node label pool is not available"},
		"all mistakes at once": {`{hostPID: true, hostIPC: true}`, "spec.hostPID is not allowed\nspec.hostIPC is not allowed"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tenantWith(t, withRange).Pod(sourcePod(t, "spec: "+c.spec), ClusterInfo{})
			expectRefusal(t, err, c.refusal)
		})
	}
}

func TestAPodKeepsOnlyThePrivilegesThatAreAllowed(t *testing.T) {
	const pod = `spec: {serviceAccountName: admin, schedulerName: own, priority: 9, priorityClassName: high, runtimeClassName: kata,
  terminationGracePeriodSeconds: 900, tolerations: [{operator: Exists}, {key: gpu, operator: Exists}]}`
	type privileges struct {
		PriorityClass, RuntimeClass string
		Grace                       int64
		Tolerations                 []corev1.Toleration
	}
	for name, c := range map[string]struct{ allow, want string }{
		"by default": {`{}`, `{Grace: 300}`},
		"when allowed": {`{priorityClasses: [high], runtimeClasses: [kata], maxGraceSeconds: 600, tolerationKeys: [gpu, ""]}`,
			`{PriorityClass: high, RuntimeClass: kata, Grace: 600, Tolerations: [{key: gpu, operator: Exists}]}`},
	} {
		t.Run(name, func(t *testing.T) {
			host, err := tenantWith(t, `{allow: `+c.allow+`}`).Pod(sourcePod(t, pod), ClusterInfo{})
			expectRefusal(t, err, "")
			spec := host.Spec
			expectYAML(t, privileges{
				spec.PriorityClassName, ptr.Deref(spec.RuntimeClassName, ""), *spec.TerminationGracePeriodSeconds, spec.Tolerations,
			}, c.want)
			if spec.ServiceAccountName != ServiceAccount || *spec.AutomountServiceAccountToken || spec.SchedulerName == "own" || spec.Priority != nil {
				t.Errorf("the host's pod has %+v", spec)
			}
		})
	}
}

func TestEphemeralContainerRefusals(t *testing.T) {
	for container, refusal := range map[string]string{
		`{name: debug, targetContainerName: app}`:                   "",
		`{name: debug, targetContainerName: sidecar}`:               `has no container "sidecar"`,
		`{name: debug, securityContext: {privileged: true}}`:        "privileged",
		`{name: debug, volumeMounts: [{name: own, mountPath: /a}]}`: `has no volume "own"`,
	} {
		_, err := tenantWith(t, withRange).EphemeralContainer(sourcePod(t, ""), *parse[corev1.EphemeralContainer](t, container), ClusterInfo{})
		expectRefusal(t, err, refusal)
	}
}

func TestAddRecordRefusesWhatAPolicyReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		pod      string
		sidecars []string
		mutate   func(*corev1.Pod)
		refusal  string
	}{
		"a new sidecar": {sidecars: []string{"sidecar"}, mutate: addSidecar},
		"a container":   {sidecars: []string{"app"}, mutate: func(*corev1.Pod) {}, refusal: "that name is not available"},
		"a volume": {pod: `spec: {volumes: [{name: v, emptyDir: {}}]}`, refusal: "spec.volumes[v]: that name is not available",
			mutate: func(p *corev1.Pod) { p.Spec.Volumes[0].EmptyDir.Medium = corev1.StorageMediumMemory }},
		"a runtime class that no policy sets": {pod: `spec: {runtimeClassName: own}`, mutate: func(*corev1.Pod) {}, refusal: "runtimeClassName"},
		"a runtime class that a policy sets": {pod: `spec: {runtimeClassName: own}`,
			mutate: func(p *corev1.Pod) { p.Spec.RuntimeClassName = new("kata") }},
	} {
		t.Run(name, func(t *testing.T) {
			source := sourcePod(t, c.pod)
			translated, err := tenantWith(t, withRange).Pod(source, ClusterInfo{})
			expectRefusal(t, err, "")
			final := translated.DeepCopy()
			c.mutate(final)
			expectRefusal(t, AddRecord(source, translated, final, c.sidecars), c.refusal)
		})
	}
}
