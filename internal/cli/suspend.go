package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/admission/operate"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/policy"
)

// maxSuspension keeps a typing mistake from switching a policy off forever.
const maxSuspension = 30 * 24 * time.Hour

func suspendCommand(catalog *policy.Catalog) *cobra.Command {
	var duration time.Duration
	var reason string
	cmd := &cobra.Command{
		Use:   "suspend POLICY --for DURATION",
		Short: "Switch a policy off for a while",
		Long: `Switch a policy off for a while. This works while Narthex is down.

The suspension is recorded in the policy's status, where a GitOps sync leaves it
alone. Pods that are created in the meantime stay as they were admitted.`,
		Example: `  narthex suspend untrusted --for 1h --reason "the sidecar's image is broken"`,
		Args:    cobra.ExactArgs(1),
		PreRun:  quietLibraries,
	}
	cluster := addClusterFlags(cmd)
	cmd.Flags().DurationVar(&duration, "for", 0, "how long, up to 720h")
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the record")
	cobra.CheckErr(cmd.MarkFlagRequired("for"))
	cmd.ValidArgsFunction = completePolicies(cluster)
	cmd.RunE = action(func(cmd *cobra.Command, args []string) error {
		if duration <= 0 || duration > maxSuspension {
			return badInput(errors.New("--for must be above zero and at most 720h"))
		}
		c, err := cluster.client()
		if err != nil {
			return err
		}
		suspension, err := operate.Suspend(cmd.Context(), c, catalog, args[0], duration, reason)
		if err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "%s is suspended until %s. To end that early: narthex resume %[1]s\n",
			args[0], suspension.Until.UTC().Format(time.RFC3339))
		return nil
	})
	return cmd
}

func completePolicies(cluster clusterFlags) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var names []cobra.Completion
		list := store.NewList()
		if c, err := cluster.client(); len(args) == 0 && err == nil && c.List(cmd.Context(), list) == nil {
			for _, item := range list.Items {
				names = append(names, item.GetName())
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}
