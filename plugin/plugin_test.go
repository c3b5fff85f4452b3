package plugin

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/ext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestValueJSON(t *testing.T) {
	for text, want := range map[string]Value{
		`"sandbox"`:                     {Text: "sandbox"},
		`""`:                            {},
		`{"fromNamespaceLabel":"pool"}`: {FromNamespaceLabel: "pool"},
		`{"fromTenantLabel":"pool"}`:    {FromTenantLabel: "pool"},
	} {
		var got Value
		if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
		if encoded, err := json.Marshal(want); err != nil || string(encoded) != text {
			t.Errorf("%+v: got %s, %v", want, encoded, err)
		}
	}
	for _, text := range []string{
		"1", "true", "null", "{}", `{"fromLabel":"a"}`, `{"fromNamespaceLabel":""}`, `{"fromNamespaceLabel":"a","fromTenantLabel":"b"}`,
	} {
		if err := json.Unmarshal([]byte(text), new(Value)); err == nil || !strings.Contains(err.Error(), "must be text") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestValidateNamesTheInvalidField(t *testing.T) {
	for value, want := range map[Value]string{
		{Text: "a"}:                           "",
		{Text: "a/b"}:                         "pool",
		{FromNamespaceLabel: "example.com/a"}: "",
		{FromNamespaceLabel: "a b"}:           "pool.fromNamespaceLabel",
		{FromTenantLabel: "a b"}:              "pool.fromTenantLabel",
	} {
		got := ""
		for _, err := range value.Validate(field.NewPath("pool"), validation.IsValidLabelValue) {
			got += err.Field
		}
		if got != want {
			t.Errorf("%+v: got %q, want %q", value, got, want)
		}
	}
}

func TestResolve(t *testing.T) {
	labelled := Request{
		Namespace: Namespace{Labels: map[string]string{"pool": "blue", "empty": ""}},
		Tenant:    &Tenant{Labels: map[string]string{"pool": "green"}},
	}
	for _, test := range []struct {
		request Request
		value   Value
		want    string
	}{
		{Request{}, Value{Text: "red"}, "red"},
		{labelled, Value{FromNamespaceLabel: "pool"}, "blue"},
		{labelled, Value{FromTenantLabel: "pool"}, "green"},
		{labelled, Value{FromNamespaceLabel: "empty"}, `refused: spec: the pod's namespace needs the label "empty"`},
		{Request{}, Value{FromTenantLabel: "pool"}, `refused: spec: the pod needs a tenant with the label "pool"`},
		{Request{Namespace: Namespace{LabelsUnknown: true}}, Value{FromNamespaceLabel: "pool"}, "unknown"},
	} {
		got, err := test.request.Resolve(test.value, field.NewPath("spec"))
		if refusal, refused := errors.AsType[*Refusal](err); refused {
			got = "refused: " + refusal.Error()
		}
		if errors.Is(err, ErrLabelsUnknown) {
			got = "unknown"
		}
		if got != test.want {
			t.Errorf("%+v: got %q and %v, want %q", test.value, got, err, test.want)
		}
	}
}

func TestARefusalNeverShowsItsDetail(t *testing.T) {
	for refusal, want := range map[*Refusal]Refusal{
		Refuse(nil, "%d too many", 2).WithDetail("secret %d", 1): {Message: "2 too many", Detail: "secret 1"},
		Conflict(field.NewPath("spec").Key("a"), "differs"):      {Field: "spec[a]", Message: "differs", Conflict: true},
	} {
		if *refusal != want || refusal.Error() != strings.TrimPrefix(want.Field+": "+want.Message, ": ") {
			t.Errorf("got %#v, want %#v", *refusal, want)
		}
	}
}

func debugContainer(name string) corev1.EphemeralContainer {
	return corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: name}}
}

func TestContainersYieldsEveryKindForEditing(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: "a"}}, Containers: []corev1.Container{{Name: "b"}},
		EphemeralContainers: []corev1.EphemeralContainer{debugContainer("c")},
	}}
	for at, c := range Containers(pod) {
		c.Image = at.String()
	}
	got := []string{pod.Spec.InitContainers[0].Image, pod.Spec.Containers[0].Image, pod.Spec.EphemeralContainers[0].Image}
	if fmt.Sprint(got) != "[spec.initContainers[a] spec.containers[b] spec.ephemeralContainers[c]]" {
		t.Errorf("got %v", got)
	}

	debugged := pod.DeepCopy()
	debugged.Spec.EphemeralContainers = append(debugged.Spec.EphemeralContainers, debugContainer("d"))
	if added := NewEphemeralContainers(pod, debugged); len(added) != 1 || added[0].Name != "d" {
		t.Errorf("got the new containers %v", added)
	}
}

func TestAddSidecar(t *testing.T) {
	for name, test := range map[string]struct{ existing, added, want string }{
		"before the pod's own":          {"own", "a", "a* own"},
		"in the order of the steps":     {"own", "a b", "a* b* own"},
		"replaces one of the same name": {"own b a", "a b", "a* b* own"},
	} {
		pod, request := &corev1.Pod{}, &Request{}
		for name := range strings.FieldsSeq(test.existing) {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: name})
		}
		for name := range strings.FieldsSeq(test.added) {
			request.AddSidecar(pod, corev1.Container{Name: name})
		}
		var got []string
		for _, c := range pod.Spec.InitContainers {
			if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
				c.Name += "*"
			}
			got = append(got, c.Name)
		}
		if strings.Join(got, " ") != test.want || strings.Join(request.Sidecars, " ") != test.added {
			t.Errorf("%s: got %v with the sidecars %v, want %s", name, got, request.Sidecars, test.want)
		}
	}
}

func TestGeneratedCELEvaluatesToItsValue(t *testing.T) {
	const text = "a\"b\\c\n''' + é😀"
	env, err := cel.NewEnv(cel.Variable("text", cel.StringType), cel.HomogeneousAggregateLiterals(), ext.TwoVarComprehensions())
	if err != nil {
		t.Fatal(err)
	}
	for _, expression := range []string{
		Literal(text) + " == text",
		Literal(int64(1<<53+1)) + " == 9007199254740993",
		Literal([]any{1, "a", nil}) + `[1] == "a"`,
		Literal(corev1.EnvVar{Name: "A", Value: text}) + ` == {"name": dyn("A"), "value": dyn(text)}`,
		Merge(`{"a": 1, "b": 1}`, `{"b": 2, "c": 2}`) + ` == {"a": 1, "b": 2, "c": 2}`,
		FailureIf("true", field.NewPath("spec"), text) + ` == ["spec: " + text]`,
		"size(" + FailureIf("false", nil, text) + ") == 0",
	} {
		compiled, issues := env.Compile(expression)
		if issues.Err() != nil {
			t.Fatal(issues.Err())
		}
		program, err := env.Program(compiled)
		if err != nil {
			t.Fatal(err)
		}
		if got, _, err := program.Eval(map[string]any{"text": text}); err != nil || got.Value() != true {
			t.Errorf("%s gives %v, %v", expression, got, err)
		}
	}
}
