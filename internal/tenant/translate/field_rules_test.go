package translate

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestEveryPodFieldHasARule(t *testing.T) {
	for kind, byName := range fieldRules {
		for f := range kind.Fields() {
			if _, found := byName[f.Name]; !found {
				t.Errorf("%s.%s has no rule", kind.Name(), f.Name)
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
