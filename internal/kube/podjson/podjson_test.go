package podjson

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func decode(t *testing.T, source string) *Document {
	t.Helper()
	doc, err := Decode([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestPatchAndChanges(t *testing.T) {
	const twoContainers = `{"spec":{"containers":[{"name":"a","image":"i"},{"name":"b","image":"i"}]}}`
	for name, test := range map[string]struct {
		source  string
		edit    func(*corev1.Pod)
		patch   string
		changes []string
	}{
		"no edit": {source: twoContainers, edit: func(*corev1.Pod) {}},
		"a new map is added whole, and reported by key": {
			source:  twoContainers,
			edit:    func(p *corev1.Pod) { p.Spec.NodeSelector = map[string]string{"pool": "a", "zone": "b"} },
			patch:   `[{"op":"add","path":"/spec/nodeSelector","value":{"pool":"a","zone":"b"}}]`,
			changes: []string{"add spec.nodeSelector[pool]", "add spec.nodeSelector[zone]"},
		},
		"keys are escaped": {
			source:  `{"metadata":{"labels":{"a/b~":"1","gone":"1"}}}`,
			edit:    func(p *corev1.Pod) { p.Labels = map[string]string{"a/b~": "2"} },
			patch:   `[{"op":"replace","path":"/metadata/labels/a~1b~0","value":"2"},{"op":"remove","path":"/metadata/labels/gone"}]`,
			changes: []string{"change metadata.labels[a/b~]", "remove metadata.labels[gone]"},
		},
		"an inserted container does not rewrite the later ones": {
			source: twoContainers,
			edit: func(p *corev1.Pod) {
				p.Spec.Containers[1].Image = "j"
				p.Spec.Containers = slices.Insert(p.Spec.Containers, 0, corev1.Container{Name: "new"})
			},
			patch: `[{"op":"add","path":"/spec/containers/0","value":{"name":"new"}},` +
				`{"op":"replace","path":"/spec/containers/2/image","value":"j"}]`,
			changes: []string{"add spec.containers[new]", "change spec.containers[b].image"},
		},
		"reordered containers move": {
			source:  twoContainers,
			edit:    func(p *corev1.Pod) { slices.Reverse(p.Spec.Containers) },
			patch:   `[{"op":"move","from":"/spec/containers/1","path":"/spec/containers/0"}]`,
			changes: []string{"move spec.containers[b]"},
		},
		"of items with one name, the equal ones pair": {
			source:  `{"spec":{"containers":[{"name":"a","env":[{"name":"X","value":"1"},{"name":"X","value":"2"}]}]}}`,
			edit:    func(p *corev1.Pod) { p.Spec.Containers[0].Env = p.Spec.Containers[0].Env[1:] },
			patch:   `[{"op":"remove","path":"/spec/containers/0/env/0"}]`,
			changes: []string{"remove spec.containers[a].env[X]"},
		},
		"a struct that holds only unknown fields is not replaced": {
			source: `{"spec":{"containers":[{"name":"a","resources":{"newer":1}}]}}`,
			edit: func(p *corev1.Pod) {
				p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("1")}
			},
			patch:   `[{"op":"add","path":"/spec/containers/0/resources/limits","value":{"cpu":"1"}}]`,
			changes: []string{"add spec.containers[a].resources.limits[cpu]"},
		},
		"an equal quantity is no change": {
			source: `{"spec":{"overhead":{"memory":"1024Mi"}}}`,
			edit:   func(p *corev1.Pod) { p.Spec.Overhead["memory"] = resource.MustParse("1Gi") },
		},
		"removing a default is no change": {
			source:  `{"spec":{"dnsPolicy":"ClusterFirst","restartPolicy":"Never"}}`,
			edit:    func(p *corev1.Pod) { p.Spec.DNSPolicy, p.Spec.RestartPolicy = "", "" },
			patch:   `[{"op":"remove","path":"/spec/restartPolicy"}]`,
			changes: []string{"remove spec.restartPolicy"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			doc := decode(t, test.source)
			edited := doc.Pod.DeepCopy()
			test.edit(edited)
			if patch, err := doc.Patch(edited); string(patch) != test.patch || err != nil {
				t.Errorf("got the patch %s and %v, want %s", patch, err, test.patch)
			}
			var changes []string
			for _, change := range Changes(doc.Pod, edited) {
				changes = append(changes, string(change.Kind)+" "+string(change.Field))
			}
			if diff := cmp.Diff(test.changes, changes); diff != "" {
				t.Errorf("changes (-want +got):\n%s", diff)
			}
		})
	}
}

func TestObjectKeepsUnknownFieldsWithTheirContainer(t *testing.T) {
	doc := decode(t, `{"spec":{"containers":[{"name":"a","newer":1},{"name":"b","newer":2}]}}`)
	edited := doc.Pod.DeepCopy()
	edited.Spec.Containers = []corev1.Container{{Name: "new"}, edited.Spec.Containers[1]}
	object, err := doc.Object(edited)
	if err != nil {
		t.Fatal(err)
	}
	const want = `[{"name":"new"},{"name":"b","newer":2,"resources":{}}]`
	if got, _ := json.Marshal(find(object, []string{"spec", "containers"})); string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDecodeErrors(t *testing.T) {
	for source, test := range map[string]struct {
		message  string
		mismatch bool
	}{
		`{"spec":{"containers":[{"name":1}]}}`: {"spec.containers[0].name: Invalid value: must be text", true},
		`{"spec":{"hostPID":"yes"}}`:           {"spec.hostPID: Invalid value: must be true or false", true},
		`null`:                                 {"it is null", false},
	} {
		_, err := Decode([]byte(source))
		if _, mismatch := errors.AsType[MismatchError](err); err == nil || !strings.Contains(err.Error(), test.message) || mismatch != test.mismatch {
			t.Errorf("%s: got %v, want %+v", source, err, test)
		}
	}
}

func TestIsManaged(t *testing.T) {
	doc := decode(t, `{"metadata":{"managedFields":[{"fieldsV1":{"f:spec":{"f:hostname":{}}}}]},"spec":{"hostname":"h","subdomain":"s"}}`)
	if !doc.IsManaged("spec", "hostname") || doc.IsManaged("spec", "subdomain") {
		t.Error("only spec.hostname has a manager")
	}
	if doc.Pod.ManagedFields != nil {
		t.Error("steps can see managedFields")
	}
}

func TestFieldSet(t *testing.T) {
	set := NewFieldSet([]Change{{Field: "spec.containers[app].env"}, {Field: "metadata.labels[example.com/a]"}})
	for f, want := range map[Field]struct{ touches, covers bool }{
		"spec.containers[app].env":       {true, true},
		"spec.containers[app].env[TZ]":   {true, true},
		"spec.containers[app]":           {true, false},
		"spec":                           {true, false},
		"spec.containers[app].envFrom":   {false, false},
		"spec.containers[other].env":     {false, false},
		"metadata.labels[example":        {false, false},
		"metadata.labels[example.com/b]": {false, false},
	} {
		if set.Touches(f) != want.touches || set.Covers(f) != want.covers {
			t.Errorf("%s: got %t and %t, want %+v", f, set.Touches(f), set.Covers(f), want)
		}
	}
}

func TestWithin(t *testing.T) {
	for f, want := range map[Field]bool{"spec.env": true, "spec.env[A]": true, "spec.env.a": true, "spec.envFrom": false, "spec": false} {
		if got := f.Within("spec.env"); got != want {
			t.Errorf("%s: got %t", f, got)
		}
	}
}
