//go:build !linux

package agent

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"k8s.io/client-go/rest"
)

var errLinuxOnly = errors.New("the agent runs only on Linux")

// Run serves the shims of one worker until ctx ends.
func Run(context.Context, *rest.Config, Options, *slog.Logger) error { return errLinuxOnly }

// Relay is the process that the agent starts for each sandbox.
func Relay(context.Context, io.Reader, io.Writer, *slog.Logger) error { return errLinuxOnly }
