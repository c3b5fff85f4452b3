package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/admission/operate"
	"github.com/narthex-dev/narthex/internal/policy"
)

func repairCommand(catalog *policy.Catalog) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "repair",
		Short: "Bring the webhook configurations and compiled policies up to date while Narthex is down",
		Long: `Bring the webhook configurations and compiled policies up to date while Narthex is down.

A running Narthex does this itself. Run it if you deleted a policy, or changed
Narthex's own Deployment, while no replica was up.`,
		Args:   cobra.NoArgs,
		PreRun: quietLibraries,
	}
	cluster := addClusterFlags(cmd)
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		changed, err := operate.Repair(cmd.Context(), c, catalog)
		switch {
		case err != nil:
		case changed:
			fmt.Fprintln(cmd.OutOrStdout(), "Updated the webhook configurations.")
		default:
			fmt.Fprintln(cmd.OutOrStdout(), "The webhook configurations were up to date.")
		}
		return err
	})
	return cmd
}
