package cli

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/admission/operate"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/operator/health"
	"github.com/narthex-dev/narthex/internal/peerpod"
	"github.com/narthex-dev/narthex/internal/tenant"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "status",
		Short:  "Say whether the install is complete and healthy",
		Long:   "Say whether the install is complete and healthy. It changes nothing.\n\nExit status: 0 healthy, with or without warnings; 1 not.",
		Args:   cobra.NoArgs,
		PreRun: quietLibraries,
	}
	cluster, output := addClusterFlags(cmd), choiceFlag(cmd, "output", "o", "the output format", "text", "json")
	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		c, err := cluster.client()
		if err != nil {
			return err
		}
		checks := slices.Concat(operate.Health(cmd.Context(), c), operator.Health(cmd.Context(), c),
			peerpod.Options{Admits: registration.Admits}.Health(cmd.Context(), c),
			tenant.Health(cmd.Context(), c), crds.UnknownFields(cmd.Context(), c))
		healthy := !slices.ContainsFunc(checks, func(c health.Check) bool { return c.State == health.Failed })
		if output.value == "json" {
			err = printJSON(cmd.OutOrStdout(), map[string]any{"healthy": healthy, "checks": checks})
		} else {
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, check := range checks {
				fmt.Fprintf(table, "%s\t%s\t%s\n", check.State, check.Name, strings.ReplaceAll(check.Message, "\n", "\n\t\t"))
			}
			err = table.Flush()
		}
		if err == nil && !healthy {
			return exitError{status: exitFailed}
		}
		return err
	})
	return cmd
}
