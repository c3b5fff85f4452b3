package binaries

import (
	"fmt"
	"strings"
	"testing"
)

func TestVersion(t *testing.T) {
	for script, want := range map[string]string{
		"echo Kubernetes v1.30.3":             "1.30.3 <nil>",
		"echo Kubernetes v1.34.1-eks-113cf36": "1.34.1 <nil>",
		"echo something else":                 "reading the version of",
		"exit 1":                              "--version: exit status 1",
	} {
		got := fmt.Sprint(Paths{APIServer: addProgram(t, t.TempDir(), APIServer, script)}.Version(t.Context()))
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}
