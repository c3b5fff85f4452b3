package translate

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestEveryPodFieldHasAVerdict(t *testing.T) {
	for kind, byName := range verdicts {
		for f := range kind.Fields() {
			if _, judged := byName[f.Name]; !judged {
				t.Errorf("%s.%s has no verdict", kind.Name(), f.Name)
			}
		}
		for name := range byName {
			if _, exists := kind.FieldByName(name); !exists {
				t.Errorf("%s has no field %s", kind.Name(), name)
			}
		}
	}
	if !reflect.TypeFor[corev1.EphemeralContainerCommon]().ConvertibleTo(reflect.TypeFor[corev1.Container]()) {
		t.Error("a debug container has fields of its own")
	}
}
