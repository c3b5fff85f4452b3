package steps_test

import (
	"fmt"
	"testing"
)

// These tests check that no step destroys or ignores what a pod's author wrote.

func envStep(vars string, settings ...string) string {
	return fmt.Sprintf("{uses: env, with: {vars: [%s], %s}}", vars, append(settings, "")[0])
}

func TestEnvKeepsReferencesWorking(t *testing.T) {
	const host, url = "{name: HOST, value: h}", "{name: URL, value: 'http://$(HOST)'}"
	const user = "{name: FLAG, value: '--to=$(URL)'}"
	with := func(entries string) string { return app("env: [" + entries + "]") }
	run(t, map[string]stepCase{
		"before its first user": {steps: envStep(host), given: with("{name: A}, " + url), want: with("{name: A}, " + host + ", " + url)},
		"an escaped reference": {
			steps: envStep(host), given: with("{name: A, value: $$(HOST)}"), want: with("{name: A, value: $$(HOST)}, " + host),
		},
		"with what it needs": {steps: envStep(host + ", " + url), given: with(user), want: with(host + ", " + url + ", " + user)},
		"with what an earlier step set": {
			steps: envStep(host) + ", " + envStep(url), given: with(user), want: with(host + ", " + url + ", " + user),
		},
		"with what the author set later": {
			steps: envStep(url), given: with("{name: URL}, {name: ZONE}, {name: HOST, value: $(ZONE)}"),
			want: with("{name: ZONE}, {name: HOST, value: $(ZONE)}, " + url),
		},
		"a cycle settles": {
			steps: envStep(url), given: with("{name: HOST, value: $(URL)}"), want: with("{name: HOST, value: $(URL)}, " + url),
		},
	})
}

func TestEnvExtendsTheAuthorsValue(t *testing.T) {
	const flags, more = "{name: OPTS, value: $(OPTS) -a}", "{name: OPTS, value: $(OPTS) -b}"
	const own, secret = "{name: OPTS, value: -own}", "{name: OPTS, valueFrom: {secretKeyRef: {name: s, key: k}}}"
	with := func(entries string) string { return app("env: [" + entries + "]") }
	const sources = "envFrom: [{configMapRef: {name: c}}, {prefix: OP, secretRef: {name: s}}, {prefix: X, secretRef: {name: x}}]"
	run(t, map[string]stepCase{
		"text":     {steps: envStep(flags), given: with(own + ", {name: Z}"), want: with(own + ", " + flags + ", {name: Z}")},
		"a Secret": {steps: envStep(flags), given: with(secret), want: with(secret + ", " + flags)},
		"nothing":  {steps: envStep(flags), want: with("{name: OPTS, value: ' -a'}")},
		"twice":    {steps: envStep(flags) + ", " + envStep(more), given: with(own), want: with(own + ", " + flags + ", " + more)},
		"twice, from nothing": {
			steps: envStep(flags) + ", " + envStep(more), want: with("{name: OPTS, value: ' -a'}, " + more),
		},
		"after a forced value": {
			steps: envStep("{name: OPTS, value: -base}") + ", " + envStep(flags), given: with(own),
			want: with("{name: OPTS, value: -base}, " + flags),
		},
		"a later entry does not undo it": {
			steps: envStep(flags), given: with(flags + ", " + own), want: with(flags + ", " + own + ", " + flags),
		},
		"envFrom": {
			steps: envStep(flags), given: app(sources),
			want: app(sources + ", env: [{name: OPTS}, {name: OPTS, valueFrom: {configMapKeyRef: {name: c, key: OPTS, optional: true}}}," +
				" {name: OPTS, valueFrom: {secretKeyRef: {name: s, key: TS, optional: true}}}, " + flags + "]"),
		},
		"Keep": {steps: envStep(flags, "onConflict: Keep"), given: with(own)},
		"Deny": {steps: envStep(flags, "onConflict: Deny"), given: with(own), refusal: []string{"env[OPTS]: conflicts"}},
	})
}

func TestEnvAndEnvFrom(t *testing.T) {
	const region = "{name: REGION, value: north}"
	added := func(onConflict, source string, warnings ...string) stepCase {
		return stepCase{
			steps: envStep(region, "onConflict: "+onConflict), given: app("envFrom: [" + source + "]"),
			want: app("envFrom: [" + source + "], env: [" + region + "]"), warnings: warnings,
		}
	}
	run(t, map[string]stepCase{
		"Keep": {
			steps: envStep(region, "onConflict: Keep"), given: app("envFrom: [{prefix: RE, secretRef: {name: narthex-s}}]"),
			warnings: []string{"spec.containers[app].env[REGION]: is left unset"},
		},
		"Keep, another prefix":      added("Keep", "{prefix: DB_, configMapRef: {name: c}}"),
		"Keep, Narthex's ConfigMap": added("Keep", "{configMapRef: {name: narthex-services}}"),
		"Deny":                      added("Deny", "{configMapRef: {name: c}}", "spec.containers[app].env[REGION]: hides"),
		"Override":                  added("Override", "{configMapRef: {name: c}}"),
	})
}

func TestSecurityDefaultsLetARootContainerStart(t *testing.T) {
	const step = "{uses: securityDefaults, with: {pod: {runAsNonRoot: true}}}"
	pod := func(shared, first, second string) string {
		return fmt.Sprintf("spec: {securityContext: {%s}, initContainers: [{name: first, securityContext: {%s}}], "+
			"containers: [{name: app, securityContext: {%s}}]}", shared, first, second)
	}
	const root, user, nonRoot = "runAsUser: 0", "runAsUser: 9", "runAsNonRoot: true"
	const administrator = "windowsOptions: {runAsUserName: containerAdministrator}"
	run(t, map[string]stepCase{
		"a container": {steps: step, given: pod("", root, ""), want: pod("", root, nonRoot)},
		"the pod":     {steps: step, given: pod(root, "", user), want: pod(root, "", user+", "+nonRoot)},
		"Windows":     {steps: step, given: pod("", administrator, ""), want: pod("", administrator, nonRoot)},
		"a default for containers": {
			steps: "{uses: securityDefaults, with: {container: {runAsNonRoot: true}}}", given: pod("", root, ""), want: pod("", root, nonRoot),
		},
		"nobody inherits root": {steps: step, given: pod(root, user, user), want: pod(root+", "+nonRoot, user, user)},
		"root despite the pod's own setting": {
			steps: step, given: pod(nonRoot, root, ""), refusal: []string{"spec.initContainers[first].securityContext: runs as root"},
		},
	})
}

func TestSpreadKeepsTheAuthorsConstraint(t *testing.T) {
	const required = "{uses: spread, with: {topologyKey: zone, required: true, maxSkew: 2}}"
	pod := func(members string) string {
		return "metadata: {labels: {app: web, part: a}}, spec: {topologySpreadConstraints: [{topologyKey: zone, " + members + "}]}"
	}
	const own = "whenUnsatisfiable: DoNotSchedule, minDomains: 3, matchLabelKeys: [hash], labelSelector: {matchLabels: {part: a}}, maxSkew: "
	const others = "maxSkew: 1, labelSelector: {matchLabels: {app: db}}, whenUnsatisfiable: "
	run(t, map[string]stepCase{
		"a stricter one stays":      {steps: required, given: pod(own + "1")},
		"a looser one is tightened": {steps: required, given: pod(own + "5"), want: pod(own + "2")},
		"one for other pods, required": {
			steps: required, given: pod(others + "DoNotSchedule"), refusal: []string{"spec.topologySpreadConstraints[zone]: does not select"},
		},
		"one for other pods": {
			steps: "{uses: spread, with: {topologyKey: zone}}", given: pod(others + "ScheduleAnyway"),
			warnings: []string{"spec.topologySpreadConstraints[zone]: does not select"},
		},
	})
}

func TestASidecarDoesNotReplaceAVolumeInUse(t *testing.T) {
	const step = "{uses: sidecar, with: {container: {name: side, image: s}, volumes: [{name: v, emptyDir: {}}]}}"
	const sidecar = "initContainers: [{name: side, image: s, restartPolicy: Always}]"
	pod := func(source, use string) string {
		return "spec: {volumes: [{name: v, " + source + "}], containers: [{name: app, " + use + "}]}"
	}
	const own, mount = "configMap: {name: c}", "volumeMounts: [{name: v, mountPath: /v}]"
	refused := []string{"spec.volumes[v]: that name is reserved"}
	run(t, map[string]stepCase{
		"mounted":         {steps: step, given: pod(own, mount), refusal: refused},
		"a device":        {steps: step, given: pod(own, "volumeDevices: [{name: v, devicePath: /v}]"), refusal: refused},
		"a variable file": {steps: step, given: pod(own, "env: [{name: A, valueFrom: {fileKeyRef: {volumeName: v}}}]"), refusal: refused},
		"an unused claim": {steps: step, given: pod("persistentVolumeClaim: {claimName: c}", ""), refusal: refused},
		"the same volume": {steps: step, given: pod("emptyDir: {}", mount), want: "spec: {" + sidecar + "}"},
		"unused": {
			steps: step, given: pod(own, ""), want: "spec: {volumes: [{name: v, emptyDir: {}}], " + sidecar + "}",
			warnings: []string{"spec.volumes[v]: was replaced"},
		},
		"an init container with its name and image": {
			steps: step, given: "spec: {initContainers: [{name: side, image: s, command: [migrate]}]}",
			want: "spec: {volumes: [{name: v, emptyDir: {}}], " + sidecar + "}", warnings: []string{"spec.initContainers[side]: replaced the init container"},
		},
	})
}

func TestAnAllowListAcceptsTolerationsThatTheAPIServerAdds(t *testing.T) {
	const step = "{uses: tolerations, with: {allow: []}}"
	pod := func(key, resources string) string {
		return "spec: {tolerations: [{key: " + key + ", operator: Exists, effect: NoSchedule}], " +
			"containers: [{name: app, resources: {requests: {" + resources + "}}}]}"
	}
	const pressure, slot = "node.kubernetes.io/memory-pressure", "kata.peerpods.io/vm"
	refused := []string{"is not allowed"}
	run(t, map[string]stepCase{
		"memory pressure":             {steps: step, given: pod(pressure, "cpu: 1m")},
		"memory pressure, BestEffort": {steps: step, given: pod(pressure, "cpu: 0"), refusal: refused},
		"a VM slot":                   {steps: step, given: pod(slot, slot+": 1")},
		"no VM slot":                  {steps: step, given: pod(slot, slot+": 0"), refusal: refused},
		"another resource":            {steps: step, given: pod("example.com/gpu", "example.com/gpu: 1"), refusal: refused},
	})
}

func TestNodeNameDoesNotBypassAnAllowList(t *testing.T) {
	const named = "spec: {nodeName: tainted}"
	run(t, map[string]stepCase{
		"refused":      {steps: "{uses: tolerations, with: {allow: []}}", given: named, refusal: []string{"spec.nodeName"}},
		"allowed":      {steps: "{uses: tolerations, with: {allow: [{operator: Exists, effect: NoSchedule}]}}", given: named},
		"a mirror pod": {steps: "{uses: tolerations, with: {allow: []}}", given: named + ", metadata: {annotations: {kubernetes.io/config.mirror: x}}"},
	})
}
