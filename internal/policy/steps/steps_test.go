package steps_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/internal/policy/policytest"
)

// stepCase runs steps on a pod with one container, app.
type stepCase struct {
	steps string
	// given and want are merge patches: of that pod, and then of the given pod.
	given, want string
	// refusal has a part of each failure, in order.
	refusal []string
	// warnings has a part of each warning, if it is given.
	warnings []string
}

const basePod = `{spec: {containers: [{name: app, image: example.com/app}]}}`

func merge(t *testing.T, document []byte, patch string) []byte {
	t.Helper()
	merged, err := jsonpatch.MergePatch(document, policytest.JSON(t, "{"+patch+"}"))
	if err != nil {
		t.Fatal(err)
	}
	return merged
}

func run(t *testing.T, cases map[string]stepCase) {
	t.Helper()
	for name, test := range cases {
		t.Run(name, func(t *testing.T) {
			given := merge(t, policytest.JSON(t, basePod), test.given)
			in := policytest.Create(t, string(given))
			result := policytest.Chain(t, policytest.Catalog(t), "steps: ["+test.steps+"]").Run(t.Context(), in)
			if len(result.Failures) != len(test.refusal) {
				t.Fatalf("got the failures %#v, want %q", result.Failures, test.refusal)
			}
			for i, f := range result.Failures {
				if got := fmt.Sprintf("%s (%s)", f, f.Detail); !strings.Contains(got, test.refusal[i]) {
					t.Errorf("got %s, want %s", got, test.refusal[i])
				}
			}
			if len(test.refusal) > 0 {
				return
			}
			for _, warning := range test.warnings {
				if got := policytest.Lines(result.Warnings); len(got) != len(test.warnings) || !strings.Contains(fmt.Sprint(got), warning) {
					t.Errorf("got the warnings %q, want %q", got, test.warnings)
				}
			}
			got, _ := yaml.JSONToYAML(policytest.Patched(t, given, in.Pod, result.Pod))
			want, _ := yaml.JSONToYAML(merge(t, given, test.want))
			if diff := cmp.Diff(string(want), string(got)); diff != "" {
				t.Errorf("(-want +got)\n%s", diff)
			}
		})
	}
}

// app gives the container more members.
func app(members string) string {
	return "spec: {containers: [{name: app, image: example.com/app, " + members + "}]}"
}

func TestForcedValues(t *testing.T) {
	const selector = "{uses: nodeSelector, with: {labels: {pool: {fromNamespaceLabel: pool}}, onConflict: %s}}"
	run(t, map[string]stepCase{
		"Override": {
			steps: fmt.Sprintf(selector, "Override"),
			given: "spec: {nodeSelector: {pool: own, disk: ssd}}",
			want:  "spec: {nodeSelector: {pool: blue}}",
		},
		"Keep": {steps: fmt.Sprintf(selector, "Keep"), given: "spec: {nodeSelector: {pool: own}}"},
		"Deny": {
			steps:   fmt.Sprintf(selector, "Deny"),
			given:   "spec: {nodeSelector: {pool: ''}}",
			refusal: []string{"spec.nodeSelector[pool]: conflicts"},
		},
		"Deny, agreeing": {steps: fmt.Sprintf(selector, "Deny"), given: "spec: {nodeSelector: {pool: blue}}"},
		"a missing label": {
			steps:   "{uses: metadata, with: {annotations: {a: {fromNamespaceLabel: owner}}}}",
			refusal: []string{`metadata.annotations[a]: the pod's namespace needs the label "owner"`},
		},
		"no metadata at all": {
			steps: "{uses: metadata, with: {labels: {example.com/a: b}, annotations: {c: ''}}}",
			want:  "metadata: {labels: {example.com/a: b}, annotations: {c: ''}}",
		},
		"a runtime class": {
			steps: "{uses: runtimeClass, with: {name: kata}}",
			given: "spec: {runtimeClassName: runc, overhead: {cpu: 1}}",
			want:  "spec: {runtimeClassName: kata, overhead: null}",
		},
		"the same class": {
			steps: "{uses: runtimeClass, with: {name: runc}}, {uses: runtimeClass, with: {name: kata}}",
			given: "spec: {runtimeClassName: kata, overhead: {cpu: 1}}",
		},
		"a priority class": {
			steps: "{uses: priorityClass, with: {name: low}}",
			given: "spec: {priority: 0, preemptionPolicy: Never}",
			want:  "spec: {priorityClassName: low, priority: null, preemptionPolicy: null}",
		},
	})
}

func TestNodeAffinity(t *testing.T) {
	const step, forced = "{uses: nodeAffinity, with: {matchExpressions: [{key: pool, operator: In, values: [{fromNamespaceLabel: pool}]}]}}", "{key: pool, operator: In, values: [blue]}"
	terms := func(list string) string {
		return "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" + list + "]}}}}"
	}
	run(t, map[string]stepCase{
		"no terms": {steps: step, want: terms("{matchExpressions: [" + forced + "]}")},
		"every term": {
			steps: step, given: terms("{matchExpressions: [{key: pool, operator: Exists}]}, {matchFields: [{key: a, operator: Exists}]}"),
			want: terms("{matchExpressions: [{key: pool, operator: Exists}, " + forced +
				"]}, {matchFields: [{key: a, operator: Exists}], matchExpressions: [" + forced + "]}"),
		},
	})
}

func TestTolerations(t *testing.T) {
	const step = "{uses: tolerations, with: {add: [{key: pool, value: a, effect: NoSchedule}], allow: [{key: gpu, operator: Exists, effect: NoSchedule}, {key: spot, effect: NoExecute, tolerationSeconds: 60}]}}"
	const added = "{key: pool, value: a, effect: NoSchedule}"
	with := func(list string) string { return "spec: {tolerations: [" + list + "]}" }
	refused := func(toleration, field string) stepCase {
		return stepCase{steps: step, given: with(toleration), refusal: []string{field}}
	}
	run(t, map[string]stepCase{
		"added": {steps: step, want: with(added)},
		"allowed": {
			steps: step,
			given: with(added + ", {key: gpu, value: x, effect: NoSchedule}, {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}"),
		},
		"the policy's time wins": {
			steps: "{uses: tolerations, with: {add: [{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 30}]}}",
			given: with("{key: k, operator: Exists, effect: NoExecute}"),
			want:  with("{key: k, operator: Exists, effect: NoExecute, tolerationSeconds: 30}"),
		},
		"everything":    refused("{operator: Exists}", "spec.tolerations[0]"),
		"every effect":  refused("{key: gpu, operator: Exists}", "spec.tolerations[gpu]"),
		"every value":   refused("{key: pool, operator: Exists, effect: NoSchedule}", "spec.tolerations[pool]"),
		"a range":       refused("{key: pool, operator: Gt, value: a, effect: NoSchedule}", "spec.tolerations[pool]"),
		"for too long":  refused("{key: spot, effect: NoExecute}", "spec.tolerations[spot]"),
		"a broken node": refused("{key: node.kubernetes.io/not-ready, operator: Exists}", "spec.tolerations[node.kubernetes.io/not-ready]"),
	})
}

func TestEnv(t *testing.T) {
	const step = "{uses: env, with: {vars: [{name: A, value: forced}], onConflict: %s}}"
	run(t, map[string]stepCase{
		"every entry of a name": {
			steps: fmt.Sprintf(step, "Override"),
			given: app("env: [{name: A, value: x}, {name: B}, {name: A, valueFrom: {secretKeyRef: {key: k}}}]"),
			want:  app("env: [{name: A, value: forced}, {name: B}, {name: A, value: forced}]"),
		},
		"Deny sees a repeat": {
			steps:   fmt.Sprintf(step, "Deny"),
			given:   app("env: [{name: A, value: forced}, {name: A, value: x}]"),
			refusal: []string{"spec.containers[app].env[A]"},
		},
		"Deny and defaults": {
			steps: "{uses: env, with: {vars: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}], onConflict: Deny}}",
			want:  app("env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]"),
		},
	})
}

func TestSpread(t *testing.T) {
	const labelled, peers = "metadata: {labels: {app: web, other: x}}", "labelSelector: {matchLabels: {app: web}}"
	run(t, map[string]stepCase{
		"completes a constraint that selects nothing": {
			steps: "{uses: spread, with: {topologyKey: zone, required: true}}",
			given: labelled + ", spec: {topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule, maxSkew: 99}]}",
			want:  "spec: {topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule, maxSkew: 1, " + peers + "}]}",
		},
		"anti-affinity": {
			steps: "{uses: spread, with: {using: AntiAffinity, required: true}}", given: labelled,
			want: "spec: {affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, " + peers + "}]}}}",
		},
		"no labels":           {steps: "{uses: spread}"},
		"no labels, required": {steps: "{uses: spread, with: {required: true}}", refusal: []string{"needs one of the labels"}},
	})
}

func TestSecurityDefaults(t *testing.T) {
	const podDefaults = "securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}"
	both := func(container string) string {
		return strings.Replace(app(container), "spec: {", "spec: {"+podDefaults+", ", 1)
	}
	run(t, map[string]stepCase{
		"meets restricted": {
			steps: "{uses: securityDefaults}, {uses: podSecurity, with: {level: restricted}}",
			want:  both("securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}"),
		},
		"keeps a privileged container valid": {
			steps: "{uses: securityDefaults}", given: app("securityContext: {privileged: true, capabilities: {add: [CHOWN]}}"),
			want: both("securityContext: {privileged: true, capabilities: {add: [CHOWN], drop: [ALL]}}"),
		},
		"masks no pod-level choice": {
			steps: "{uses: securityDefaults, with: {container: {runAsUser: 1}}}", given: "spec: {securityContext: {runAsUser: 2}}",
		},
		"Windows": {
			steps: "{uses: securityDefaults}", given: "spec: {os: {name: windows}}", want: "spec: {securityContext: {runAsNonRoot: true}}",
		},
	})
}

func TestPodSecurity(t *testing.T) {
	const sysctl = "spec: {securityContext: {sysctls: [{name: net.ipv4.tcp_keepalive_time, value: '1'}]}}"
	run(t, map[string]stepCase{
		"every violation": {
			steps:   "{uses: podSecurity, with: {level: baseline}}",
			given:   "spec: {hostPID: true, volumes: [{name: v, hostPath: {path: /}}]}",
			refusal: []string{"spec: violates baseline:latest: host namespaces (hostPID=true)", "spec.volumes: violates"},
		},
		"an older version": {
			steps:   "{uses: podSecurity, with: {level: baseline, version: v1.28}}",
			given:   sysctl,
			refusal: []string{"spec.securityContext.sysctls"},
		},
		"a newer version": {steps: "{uses: podSecurity, with: {level: baseline, version: v1.29}}", given: sysctl},
	})
}

func TestImages(t *testing.T) {
	const step = "{uses: images, with: {allow: [example.com/team, docker.io/library/, '*.example.org', 'localhost:5000'], requireDigest: %t}}"
	digest := "@sha256:" + strings.Repeat("0", 64)
	cases := map[string]stepCase{
		"an image volume": {
			steps:   "{uses: images, with: {allow: [example.com]}}",
			given:   "spec: {volumes: [{name: v, image: {reference: other}}]}",
			refusal: []string{"spec.volumes[v].image.reference"},
		},
	}
	add := func(image string, pinned bool, refusal ...string) {
		cases[fmt.Sprint(image, pinned)] = stepCase{
			steps: fmt.Sprintf(step, pinned), given: "spec: {containers: [{name: app, image: '" + image + "'}]}", refusal: refusal,
		}
	}
	for _, image := range []string{"example.com/team/a:1", "example.com/team", "nginx", "eu.example.org/a", "localhost:5000/a"} {
		add(image, false)
	}
	for _, image := range []string{
		"example.com/teammate/a", "example.com.example.net/team/a", "example.com:1/team/a", "someone/nginx", "example.org/a",
		"badexample.org/a", "example.net/example.com/team",
	} {
		add(image, false, "not from an allowed source")
	}
	add("example.com/team/../a", false, "not a valid image reference")
	add("nginx:1", true, "pinned by digest")
	add("nginx"+digest, true)
	run(t, cases)
}

func TestCEL(t *testing.T) {
	patch := func(expression string) string { return "{uses: patch, with: {expression: '" + expression + "'}}" }
	require := func(expression string) string {
		return "{uses: require, with: {message: unmet, expression: '" + expression + "'}}"
	}
	run(t, map[string]stepCase{
		"an escaped key": {
			steps: patch(`[JSONPatch{op: "add", path: "/metadata/annotations/" + jsonpatch.escapeKey("a/b~c"), value: namespaceObject.metadata.labels.pool}]`),
			given: "metadata: {annotations: {x: z}}", want: "metadata: {annotations: {a/b~c: blue}}",
		},
		"objects": {
			steps: patch(`[JSONPatch{op: "add", path: "/spec/containers/0/ports", value: [Object.spec.containers.ports{containerPort: 80}]}]`),
			given: app("newer: 1"), want: app("newer: 1, ports: [{containerPort: 80}]"),
		},
		"plain maps": {steps: patch(`[{"op": "add", "path": "/spec/hostname", "value": "h"}]`), want: "spec: {hostname: h}"},
		"a failed test": {
			steps: patch(`[JSONPatch{op: "test", path: "/spec/containers/0/name", value: "x"}, JSONPatch{op: "add", path: "/spec/hostname", value: "h"}]`),
		},
		"a missing parent": {
			steps: patch(`[JSONPatch{op: "add", path: "/spec/os/name", value: "linux"}]`), refusal: []string{"does not fit this pod"},
		},
		"a misspelt path": {
			steps: patch(`[JSONPatch{op: "add", path: "/spec/hostnam", value: "h"}]`), refusal: []string{`did you mean "hostname"`},
		},
		"a newer field": {steps: require(`!has(dyn(object.spec.containers[0]).newer)`), given: app("newer: 1"), refusal: []string{"unmet"}},
		"the request": {
			steps: require(`request.operation == "CREATE" && oldObject == null && tenant == null && quantity("1Gi").isGreaterThan(quantity("1G"))`),
		},
		"a generated name": {steps: require(`object.metadata.name.startsWith("web-")`), given: "metadata: {generateName: web-}"},
		"a guarded append": {
			steps: patch(`object.spec.?imagePullSecrets.orValue([]).exists(s, s.name == "mirror") ? [] : [JSONPatch{op: "add", path: "/spec/imagePullSecrets",
value: object.spec.?imagePullSecrets.orValue([]) + [{"name": "mirror"}]}]`),
			given: "spec: {imagePullSecrets: [{name: own}]}", want: "spec: {imagePullSecrets: [{name: own}, {name: mirror}]}",
		},
		"a missing field": {steps: require(`object.spec.hostname == "h"`), refusal: []string{"failed on this pod (no such key: hostname)"}},
		"not a bool":      {steps: require(`dyn(object.spec)`), refusal: []string{"not bool"}},
		"too costly": {
			steps: require(`lists.range(2000).all(a, lists.range(2000).all(b, a + b >= 0))`), refusal: []string{"cost limit exceeded"},
		},
	})
}
