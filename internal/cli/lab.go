package cli

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
)

type labOptions struct {
	dir            string
	nodes, tenants int
}

func labCommand() *cobra.Command {
	var o labOptions
	cmd := &cobra.Command{
		Use:   "lab",
		Short: "Run a throwaway real control plane with Narthex",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	up := &cobra.Command{
		Use:   "up --dir DIR",
		Short: "Start a lab and leave it running",
		Long: `Start a lab and leave it running: real etcd, API server, scheduler and controller
manager on loopback, with simulated nodes and this build of Narthex.

It returns once Narthex is serving, and prints the path of DIR/host.kubeconfig.
Each tenant's is DIR/tenant-N.kubeconfig.`,
		RunE: action(o.up),
	}
	down := &cobra.Command{Use: "down --dir DIR", Short: "Stop a lab and remove its files", RunE: action(o.down)}
	supervise := &cobra.Command{Use: "supervise", Hidden: true, RunE: action(o.supervise)}
	for _, sub := range []*cobra.Command{up, down, supervise} {
		sub.Args, sub.PreRun = cobra.NoArgs, quietLibraries
		sub.Flags().StringVar(&o.dir, "dir", "", "the lab's folder")
		cobra.CheckErr(sub.MarkFlagRequired("dir"))
		cobra.CheckErr(sub.MarkFlagDirname("dir"))
		if sub != down {
			sub.Flags().IntVar(&o.nodes, "nodes", 3, "how many nodes to simulate")
			sub.Flags().IntVar(&o.tenants, "tenants", 0, "how many tenants to start, each with a control plane of its own")
		}
		cmd.AddCommand(sub)
	}
	return cmd
}

func (o *labOptions) up(cmd *cobra.Command, _ []string) error {
	if o.nodes < 0 || o.nodes > lab.MaxNodes {
		return badInput(fmt.Errorf("--nodes must be from 0 to %d", lab.MaxNodes))
	}
	if o.tenants < 0 || o.tenants > lab.MaxTenants {
		return badInput(fmt.Errorf("--tenants must be from 0 to %d", lab.MaxTenants))
	}
	dir, err := filepath.Abs(o.dir)
	if err != nil {
		return err
	}
	// Installing here, not in the supervisor, lets the user watch it.
	if _, err := binaries.Find(cmd.Context(), cmd.ErrOrStderr()); err != nil {
		return err
	}
	folder := lab.Folder(dir)
	fmt.Fprintln(cmd.ErrOrStderr(), "Starting the lab.")
	if err := folder.Up(cmd.Context(), o.tenants, "lab", "supervise", "--dir="+dir, "--nodes="+strconv.Itoa(o.nodes),
		"--tenants="+strconv.Itoa(o.tenants)); err != nil {
		return err
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Narthex is serving. Logs are in %s. Set KUBECONFIG to:\n", filepath.Join(folder.State(), "logs"))
	fmt.Fprintln(cmd.OutOrStdout(), folder.Kubeconfig())
	return nil
}

func (o *labOptions) down(cmd *cobra.Command, _ []string) error {
	existed, err := lab.Folder(o.dir).Down(cmd.Context())
	if err != nil {
		return err
	}
	if !existed {
		fmt.Fprintf(cmd.ErrOrStderr(), "There is no lab in %s.\n", o.dir)
	}
	return nil
}

func (o *labOptions) supervise(cmd *cobra.Command, _ []string) error {
	// "lab down" repeats its signal, and by default a second one would end this process before it has stopped its programs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM)
	programs, err := binaries.Find(cmd.Context(), cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	return lab.Folder(o.dir).Supervise(cmd.Context(), lab.Options{Programs: programs, Nodes: o.nodes}, o.tenants, cmd.OutOrStdout())
}
