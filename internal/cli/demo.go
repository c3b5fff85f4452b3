package cli

import (
	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/cli/demo"
	"github.com/narthex-dev/narthex/internal/policy"
)

func demoCommand(catalog *policy.Catalog) *cobra.Command {
	return &cobra.Command{
		Use:    "demo",
		Short:  "Take a short tour on a throwaway real control plane",
		Long:   "Take a short tour on a throwaway real control plane. It needs neither root nor Docker, and touches none of your clusters.",
		Args:   cobra.NoArgs,
		PreRun: quietLibraries,
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			return demo.Run(cmd.Context(), catalog, cmd.OutOrStdout(), cmd.ErrOrStderr())
		}),
	}
}
