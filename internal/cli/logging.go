package cli

import (
	"log/slog"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// logFlag is for the commands that keep running. Its result also points the libraries at the log.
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

// stopped puts such a command's last error in its log.
func stopped(log *slog.Logger, err error) error {
	if err == nil {
		return nil
	}
	log.Error("stopped", "error", err)
	return exitError{status: exitFailed}
}

// quietLibraries is for the commands that report in their own words.
func quietLibraries(*cobra.Command, []string) { ctrllog.SetLogger(logr.Discard()) }
