package main

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// If a program imports the standard library's package plugin and cgo is on, as it is for a plain
// "go build", the linker keeps every exported function. That more than doubles the binary.
func TestNothingImportsThePluginPackage(t *testing.T) {
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`, ".")
	list.Env, list.Stderr = append(os.Environ(), "CGO_ENABLED=1"), t.Output()
	packages, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(packages)) {
		if names := strings.Fields(line); slices.Contains(names[1:], "plugin") {
			t.Errorf("%s imports plugin", names[0])
		}
	}
}
