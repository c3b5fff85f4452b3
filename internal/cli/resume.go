package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/admission/operate"
	"github.com/narthex-dev/narthex/internal/policy"
)

func resumeCommand(catalog *policy.Catalog) *cobra.Command {
	cmd := &cobra.Command{Use: "resume POLICY", Short: "End a policy's suspension now", Args: cobra.ExactArgs(1), PreRun: quietLibraries}
	cluster := addClusterFlags(cmd)
	cmd.ValidArgsFunction = completePolicies(cluster)
	cmd.RunE = action(func(cmd *cobra.Command, args []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		switch err := operate.Resume(cmd.Context(), c, catalog, args[0]); {
		case errors.Is(err, operate.ErrNotSuspended):
			fmt.Fprintf(cmd.OutOrStdout(), "%s is not suspended.\n", args[0])
		case err != nil:
			return err
		default:
			fmt.Fprintf(cmd.OutOrStdout(), "%s is resumed.\n", args[0])
		}
		return nil
	})
	return cmd
}
