package cli

import (
	"errors"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/lockout/live"
	"github.com/narthex-dev/narthex/internal/lockout/report"
	"github.com/narthex-dev/narthex/internal/manifest"
)

const exitUnknown = 3

type checkOptions struct {
	inputs, assumptions, lose []string
	live                      bool
	namespace                 string
	output                    *choice
	cluster                   clusterFlags
}

func checkCommand() *cobra.Command {
	var o checkOptions
	cmd := &cobra.Command{
		Use:   "check [-f INPUT]",
		Short: "Say whether a cluster restarts after losing its nodes",
		Long: `Say whether a cluster restarts after losing its nodes, or whether its webhooks
would keep each other's pods from starting.

Without -f it reads the current cluster. It needs nothing installed there, and only lists.

Exit status: 0 recovers, 1 locks or at risk, 2 bad input or no cluster, 3 unknown.`,
		Example: `  narthex check
  narthex check --lose zone=eu-west-1a
  narthex check -f manifests/ -o sarif
  helm template ./chart | narthex check --live -f -`,
		Args:   cobra.NoArgs,
		PreRun: quietLibraries,
		RunE:   action(o.run),
	}
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.inputs, "filename", "f", nil, "a `file` or folder of manifests, or - for standard input; repeatable")
	flags.BoolVar(&o.live, "live", false, "judge the files as a change to the current cluster")
	flags.StringArrayVar(&o.lose, "lose", nil, "lose only these `nodes`: names, zone=NAME or a label selector; repeatable")
	flags.StringArrayVar(&o.assumptions, "assume", nil, "a `file` that vouches for what cannot be seen; repeatable")
	flags.StringVarP(&o.namespace, "namespace", "n", metav1.NamespaceDefault, "the namespace of objects that name none")
	o.output, o.cluster = choiceFlag(cmd, "output", "o", "the output format", "text", "json", "sarif", "dot", "svg"), addClusterFlags(cmd)
	return cmd
}

func (o *checkOptions) run(cmd *cobra.Command, _ []string) error {
	result, err := o.check(cmd)
	if err != nil {
		return badInput(err)
	}
	format := map[string]func(*lockout.Result) ([]byte, error){
		"text": report.Text, "json": report.JSON, "sarif": report.SARIF, "dot": report.DOT, "svg": report.SVG,
	}[o.output.value]
	data, err := format(result)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(data)
	}
	switch {
	case err != nil || result.Verdict == lockout.Recovers:
		return badInput(err)
	case result.Verdict == lockout.Unknown:
		return exitError{status: exitUnknown}
	default:
		return exitError{status: exitFailed}
	}
}

func (o *checkOptions) check(cmd *cobra.Command) (*lockout.Result, error) {
	if err := stdinOnce(o.inputs, o.assumptions); err != nil {
		return nil, err
	}
	vouching, err := manifest.ReadObjects(o.assumptions, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	assumptions, err := lockout.ReadAssumptions(vouching)
	if err != nil {
		return nil, err
	}
	objects, err := manifest.ReadObjects(o.inputs, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if len(o.inputs) > 0 && len(objects) == 0 {
		// A failed "helm template" in a pipe must not pass for a healthy cluster.
		return nil, errors.New("the input has no objects")
	}
	cluster, err := o.load(cmd, objects)
	if err != nil {
		return nil, err
	}
	return cluster.Check(lockout.Options{Lose: o.lose, Assumptions: assumptions, Now: time.Now()})
}

func (o *checkOptions) load(cmd *cobra.Command, objects []*manifest.Object) (*lockout.Cluster, error) {
	if len(o.inputs) > 0 && !o.live {
		cluster := lockout.NewCluster()
		return cluster, cluster.AddFiles(objects, o.namespace)
	}
	c, err := o.cluster.client()
	if err != nil {
		return nil, err
	}
	cluster, err := live.Read(cmd.Context(), c)
	if err == nil {
		err = cluster.AddFiles(objects, o.namespace)
	}
	if err == nil {
		err = live.ReadParameters(cmd.Context(), c, cluster)
	}
	return cluster, err
}
