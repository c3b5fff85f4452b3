package steps_test

import "testing"

func TestSidecar(t *testing.T) {
	const (
		step   = "{uses: sidecar, with: {container: {name: proxy, image: p}, volumes: [{name: conf, secret: {secretName: s}}], keep: {env: [CLOUD_*], mountPaths: [/cloud]}}}"
		second = "{uses: sidecar, with: {container: {name: logs, image: l, resources: {requests: {cpu: 1}}}}}"
		proxy  = "name: proxy, image: p, restartPolicy: Always"
		logs   = "{name: logs, image: l, restartPolicy: Always, resources: {requests: {cpu: '1'}}}"
		volume = "volumes: [{name: conf, secret: {secretName: s}}]"
		token  = "{name: kube-api-access-x, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}"
	)
	run(t, map[string]stepCase{
		"in chain order, before the pod's own": {
			steps: step + ", " + second, given: "spec: {initContainers: [{name: own, newer: 1}, {name: logs}]}",
			want: "spec: {initContainers: [{" + proxy + "}, " + logs + ", {name: own, newer: 1}], " + volume + "}",
		},
		"a look-alike is replaced": {
			steps: step,
			given: "spec: {initContainers: [{" + proxy + ", command: [sleep], env: [{name: LD_PRELOAD}], volumeMounts: [{name: x, mountPath: /bin}]}], volumes: [{name: conf, emptyDir: {}}]}",
			want:  "spec: {initContainers: [{" + proxy + "}], " + volume + "}",
		},
		"what the server and listed webhooks add is kept": {
			steps: step,
			given: "spec: {initContainers: [{" + proxy +
				", imagePullPolicy: Always, resources: {limits: {cpu: 1}}, env: [{name: CLOUD_ROLE}], " +
				"volumeMounts: [" + token +
				", {name: c, mountPath: /cloud}]}], volumes: [{name: conf, secret: {secretName: s, defaultMode: 420}}]}",
		},
		"AlwaysPullImages": {
			steps: "{uses: sidecar, with: {container: {name: proxy, image: 'p:1'}}}",
			given: "spec: {initContainers: [{name: proxy, image: 'p:1', restartPolicy: Always, imagePullPolicy: Always}]}",
		},
		"a look-alike with a newer field": {
			steps:   step,
			given:   "spec: {initContainers: [{" + proxy + ", newer: 1}]}",
			refusal: []string{"spec.initContainers[proxy].newer"},
		},
		"a container with its name": {
			steps: step, given: "spec: {containers: [{name: proxy}]}", refusal: []string{"spec.containers[proxy]: that name is reserved"},
		},
		"pod-level requests grow": {
			steps: second,
			given: "spec: {resources: {requests: {cpu: 500m}, limits: {cpu: 2}}}",
			want:  "spec: {resources: {requests: {cpu: '1'}}, initContainers: [" + logs + "]}",
		},
		"pod-level limits do not": {
			steps:   second,
			given:   "spec: {resources: {limits: {cpu: 500m}}}",
			refusal: []string{"spec.resources.limits[cpu]: the pod-level limit of 500m leaves no room"},
		},
	})
}
