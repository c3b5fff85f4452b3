package cli

import (
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// logFlag adds --log-level to a long-running command. The function that it returns
// builds the logger, and makes klog and controller-runtime use it.
func logFlag(cmd *cobra.Command) func() *slog.Logger {
	name := choiceFlag(cmd, "log-level", "", "the least severe messages to log", "info", "debug", "warn", "error")
	return func() *slog.Logger {
		level := map[string]slog.Level{"debug": slog.LevelDebug, "warn": slog.LevelWarn, "error": slog.LevelError}[name.value]
		log := slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: level}))
		ctrllog.SetLogger(logr.FromSlogHandler(log.Handler()))
		klog.SetSlogLogger(log)
		return log
	}
}

// stopped logs the error that ended a long-running command.
func stopped(log *slog.Logger, err error) error {
	if err == nil {
		return nil
	}
	log.Error("stopped", "error", err)
	return exitError{status: exitFailed}
}

// quietLibraries discards controller-runtime's log, for commands that print their own errors.
func quietLibraries(*cobra.Command, []string) { ctrllog.SetLogger(logr.Discard()) }
