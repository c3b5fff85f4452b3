package translate

import (
	"strings"
	"testing"
)

func TestTheDownwardAPIGivesTheTenantsValues(t *testing.T) {
	const unchanged = "(the kubelet's)"
	for path, want := range map[string]string{
		"metadata.name":                unchanged,
		"status.podIP":                 unchanged,
		"metadata.namespace":           "team",
		"metadata.uid":                 "pod-1",
		"spec.serviceAccountName":      "default",
		"metadata.labels['app']":       "web",
		"metadata.labels['missing']":   "",
		"metadata.annotations['note']": `a "b"`,
		"metadata.labels":              "app=\"web\"\nistio.io/rev=\"1\"",
		"metadata.annotations":         `note="a \"b\""`,
	} {
		t.Run(path, func(t *testing.T) {
			pod, err := tenantWith(t, withRange).Pod(sourcePod(t, `{metadata: {labels: {app: web, istio.io/rev: "1"}, annotations: {note: 'a "b"'}},
  spec: {containers: [{name: app, env: [{name: A, valueFrom: {fieldRef: {fieldPath: "`+path+`"}}}]}]}}`), ClusterInfo{})
			expectRefusal(t, err, "")
			got := unchanged
			if rewritten := pod.Spec.Containers[0].Env[0].ValueFrom.FieldRef.FieldPath; rewritten != path {
				got = pod.Annotations[strings.Split(rewritten, "'")[1]]
			}
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestEnvironmentSources(t *testing.T) {
	for valueFrom, c := range map[string]struct{ references, refusal string }{
		`secretKeyRef: {name: a, key: k}`:                                  {references: `[{Kind: Secret, Name: a}]`},
		`configMapKeyRef: {name: a, key: k, optional: true}`:               {references: `[{Kind: ConfigMap, Name: a, Optional: true}]`},
		`resourceFieldRef: {containerName: app, resource: limits.cpu}`:     {},
		`resourceFieldRef: {containerName: sidecar, resource: limits.cpu}`: {refusal: `has no container "sidecar"`},
		`fieldRef: {fieldPath: spec.priorityClassName}`:                    {refusal: "the field spec.priorityClassName is not available"},
		`fileKeyRef: {volumeName: hidden, path: a, key: k}`:                {refusal: `has no volume "hidden"`},
	} {
		t.Run(valueFrom, func(t *testing.T) {
			source := sourcePod(t, `spec: {containers: [{name: app, env: [{name: A, valueFrom: {`+valueFrom+`}}]}]}`)
			pod, err := tenantWith(t, withRange).Pod(source, ClusterInfo{})
			expectRefusal(t, err, c.refusal)
			expectYAML(t, pod.References[1:], c.references) // the first is for the Service variables
		})
	}
}
