package cli

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/admission/operate"
	"github.com/narthex-dev/narthex/internal/peerpod"
	"github.com/narthex-dev/narthex/internal/tenant"
	"github.com/narthex-dev/narthex/internal/uninstall"
)

func uninstallCommand() *cobra.Command {
	var o uninstall.Options
	peers := peerpod.Options{CloudTimeout: time.Minute, CloudRate: 10, PollInterval: time.Second}
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Clear what Narthex has left in a cluster, and delete its VMs",
		Long: `Clear what Narthex has left in a cluster, in a safe order, so that the chart can be removed.

It stops the replicas, deletes every VMPool and VM, withdraws the nodes' slots, removes
the webhooks and compiled policies, and lifts gates and finalizers. Peer pods that run on
those VMs end. PodPolicies, Tenants and tenants' pods stay. It needs no running Narthex, but
must be able to reach the pools' clouds. If it stops, run it again.

Exit status: 0 done, 1 not.`,
		Args:   cobra.NoArgs,
		PreRun: quietLibraries,
	}
	cluster := addClusterFlags(cmd)
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "only print what would be done")
	cmd.Flags().DurationVar(&o.Patience, "timeout", 10*time.Minute, "how long to go on trying any one step")
	cmd.Flags().StringVar(&peers.SecretNamespace, "secret-namespace", "narthex-secrets", "the namespace of the pools' credentials")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		c, err := cluster.client()
		if err == nil {
			err = o.Run(cmd.Context(), c, cmd.OutOrStdout(),
				operate.StopReplicas, peers.RemoveVMs, peerpod.WithdrawCapacity, operate.Unregister, peerpod.LiftGates, tenant.Release,
				peers.RemovePools)
		}
		switch {
		case err != nil:
		case o.DryRun:
			fmt.Fprintln(cmd.ErrOrStderr(), "Nothing was changed.")
		default:
			fmt.Fprintln(cmd.ErrOrStderr(), "Done. Remove the rest with: helm uninstall narthex")
		}
		return err
	})
	return cmd
}
