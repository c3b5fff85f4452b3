package binaries

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

// Version asks the API server's program which version of Kubernetes it is.
func (p Paths) Version(ctx context.Context) (*version.Version, error) {
	output, err := exec.CommandContext(ctx, p[APIServer], "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("running %s --version: %w", p[APIServer], err)
	}
	parsed, err := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(string(output)), "Kubernetes "))
	if err != nil {
		return nil, fmt.Errorf("reading the version of %s: %w", p[APIServer], err)
	}
	return parsed, nil
}
