package poddefault

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func wantEqual[T any](t *testing.T, got T, wantYAML string) {
	t.Helper()
	if diff := cmp.Diff(parse[T](t, wantYAML), got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestApply(t *testing.T) {
	pod := parse[*corev1.Pod](t, `spec: {hostNetwork: true, serviceAccount: old, restartPolicy: Never,
  containers: [{name: a, image: "a:1", ports: [{containerPort: 80}], resources: {limits: {cpu: 0.0001}}, readinessProbe: {httpGet: {port: 80}}}],
  volumes: [{name: scratch}, {name: s, secret: {secretName: s}}]}`)
	Apply(pod)
	wantEqual(t, pod.Spec, `{hostNetwork: true, serviceAccount: old, serviceAccountName: old, restartPolicy: Never, dnsPolicy: ClusterFirst,
  schedulerName: default-scheduler, securityContext: {}, terminationGracePeriodSeconds: 30, enableServiceLinks: true,
  containers: [{name: a, image: "a:1", imagePullPolicy: IfNotPresent, terminationMessagePath: /dev/termination-log,
    terminationMessagePolicy: File, ports: [{containerPort: 80, hostPort: 80, protocol: TCP}],
    resources: {limits: {cpu: 1m}, requests: {cpu: 1m}},
    readinessProbe: {httpGet: {port: 80, path: /, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}}],
  volumes: [{name: scratch, emptyDir: {}}, {name: s, secret: {secretName: s, defaultMode: 0644}}]}`)
}

func TestPullPolicy(t *testing.T) {
	for image, want := range map[string]corev1.PullPolicy{
		"app": corev1.PullAlways, "app:latest": corev1.PullAlways, "host:5000/app": corev1.PullAlways, "app:latest@sha256:0": corev1.PullAlways,
		"app:1": corev1.PullIfNotPresent, "app@sha256:0": corev1.PullIfNotPresent, "": corev1.PullIfNotPresent,
	} {
		if got := pullPolicy(image); got != want {
			t.Errorf("%q: got %s, want %s", image, got, want)
		}
	}
}

func TestPodLevelResources(t *testing.T) {
	for given, want := range map[string]string{
		"{limits: {cpu: 2, memory: 1Gi}}":        "{limits: {cpu: 2, memory: 1Gi}, requests: {cpu: 500m, memory: 1Gi}}",
		"{limits: {cpu: 2}, requests: {cpu: 1}}": "{limits: {cpu: 2}, requests: {cpu: 1}}",
		"{requests: {memory: 1Gi}}":              "{requests: {memory: 1Gi}}",
	} {
		pod := parse[*corev1.Pod](t, "spec: {containers: [{name: a, resources: {requests: {cpu: 500m}}}], resources: "+given+"}")
		Apply(pod)
		wantEqual(t, pod.Spec.Resources, want)
	}
}

func TestAdmit(t *testing.T) {
	pod := parse[*corev1.Pod](t, `spec: {tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists}],
  containers: [{name: a, resources: {requests: {cpu: 100m}}}]}`)
	Inputs{
		LimitRanges: parse[[]*corev1.LimitRange](t, "[spec: {limits: [{type: Container, max: {cpu: 1}, default: {memory: 1Gi}}]}]"),
		Account:     parse[*corev1.ServiceAccount](t, "{automountServiceAccountToken: false, imagePullSecrets: [{name: pull}]}"),
		Priority:    parse[*schedulingv1.PriorityClass](t, "{metadata: {name: high}, value: 7}"),
		Runtime:     parse[*nodev1.RuntimeClass](t, "{overhead: {podFixed: {cpu: 10m}}, scheduling: {nodeSelector: {pool: kata}}}"),
	}.Admit(pod)
	wantEqual(t, pod, `
metadata:
  annotations: {kubernetes.io/limit-ranger: "LimitRanger plugin set: memory request for container a; cpu, memory limit for container a"}
spec:
  containers: [{name: a, resources: {requests: {cpu: 100m, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}}]
  imagePullSecrets: [{name: pull}]
  priorityClassName: high
  priority: 7
  preemptionPolicy: PreemptLowerPriority
  overhead: {cpu: 10m}
  nodeSelector: {pool: kata}
  tolerations:
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 300}`)
}

func TestTheTokenIsMounted(t *testing.T) {
	for spec, want := range map[string]string{
		"containers: [{name: a}]":                                                               "1 volumes, mounts [kube-api-access-xxxxx], uses a token: true",
		"containers: [{name: a}], automountServiceAccountToken: false":                          "0 volumes, mounts [], uses a token: false",
		"containers: [{name: a}], volumes: [{name: kube-api-access-own}]":                       "1 volumes, mounts [kube-api-access-own], uses a token: false",
		"containers: [{name: a, volumeMounts: [{name: v, mountPath: " + TokenMountPath + "}]}]": "0 volumes, mounts [], uses a token: false",
	} {
		pod := parse[*corev1.Pod](t, "spec: {"+spec+"}")
		Inputs{}.Admit(pod)
		var mounts []string
		for _, mount := range pod.Spec.Containers[0].VolumeMounts {
			if IsTokenMount(mount) {
				mounts = append(mounts, mount.Name)
			}
		}
		if got := fmt.Sprintf("%d volumes, mounts %v, uses a token: %t", len(pod.Spec.Volumes), mounts, UsesToken(&pod.Spec)); got != want {
			t.Errorf("%s: got %s, want %s", spec, got, want)
		}
	}
}

func TestMergeTolerations(t *testing.T) {
	const timed = "{key: a, operator: Exists, effect: NoExecute, tolerationSeconds: %d}"
	for given, want := range map[string]string{
		"{key: a}, {key: a}, {key: b}":                              "{key: a}, {key: b}",
		"{key: a, value: x}, {key: a, operator: Exists}":            "{key: a, operator: Exists}",
		"{operator: Exists}, {key: a, effect: NoSchedule}":          "{operator: Exists}",
		"{key: a, effect: NoSchedule}, {key: a, effect: NoExecute}": "{key: a, effect: NoSchedule}, {key: a, effect: NoExecute}",
		fmt.Sprintf(timed, 5) + ", " + fmt.Sprintf(timed, 60):       fmt.Sprintf(timed, 60),
	} {
		wantEqual(t, MergeTolerations(parse[[]corev1.Toleration](t, "["+given+"]")), "["+want+"]")
	}
}

func TestPluginTolerations(t *testing.T) {
	for resources, want := range map[string]string{
		"{}":                                 "",
		"{requests: {cpu: 0}}":               "",
		"{limits: {memory: 1Mi}}":            "node.kubernetes.io/memory-pressure",
		"{requests: {example.com/gpu: 1}}":   "example.com/gpu",
		"{requests: {kubernetes.io/own: 1}}": "",
	} {
		var keys []string
		for _, added := range PluginTolerations(parse[*corev1.Pod](t, "spec: {containers: [{name: a, resources: "+resources+"}]}")) {
			keys = append(keys, added.Key)
		}
		if got := strings.Join(keys, " "); got != want {
			t.Errorf("%s: got %q, want %q", resources, got, want)
		}
	}
}

func TestDefaultPriorityClassIsTheLowestDefault(t *testing.T) {
	classes := parse[[]schedulingv1.PriorityClass](t, `[{metadata: {name: plain}, value: 1},
  {metadata: {name: high}, value: 9, globalDefault: true}, {metadata: {name: low}, value: 5, globalDefault: true}]`)
	for count, want := range []string{"", "", "high", "low"} {
		if got := DefaultPriorityClass(classes[:count]); got != want {
			t.Errorf("among the first %d: got %q, want %q", count, got, want)
		}
	}
}
