package steps

import (
	"testing"

	"k8s.io/pod-security-admission/policy"
)

func TestEveryUpstreamCheckHasAField(t *testing.T) {
	for _, check := range policy.DefaultChecks() {
		if checkedFields[check.ID] == "" {
			t.Errorf("add %s to checkedFields", check.ID)
		}
	}
}
