package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/kube/kinds"
	"github.com/narthex-dev/narthex/internal/policy"
)

// choice is a flag with a fixed set of values, of which the first is the default.
type choice struct {
	value   string
	choices []string
}

func choiceFlag(cmd *cobra.Command, name, shorthand, usage string, choices ...string) *choice {
	c := &choice{value: choices[0], choices: choices}
	cmd.Flags().VarP(c, name, shorthand, usage)
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
	return c
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.choices, "|") }

func (c *choice) Set(value string) error {
	if !slices.Contains(c.choices, value) {
		return errors.New("must be one of " + strings.Join(c.choices, ", "))
	}
	c.value = value
	return nil
}

func stepTimeoutFlag(cmd *cobra.Command, catalog *policy.Catalog) {
	usage := fmt.Sprintf("the `duration` that one call to a plugin may take (default %s)", catalog.StepTimeout)
	cmd.Flags().Func("step-timeout", usage, func(text string) error {
		timeout, err := time.ParseDuration(text)
		if err != nil || timeout <= 0 {
			return cmp.Or(err, errors.New("must be above zero"))
		}
		catalog.StepTimeout = timeout
		return nil
	})
}

func stdinOnce(paths ...[]string) error {
	if all := slices.Concat(paths...); slices.Contains(all[slices.Index(all, "-")+1:], "-") {
		return errors.New("standard input can be read only once; give the other files by name")
	}
	return nil
}

// clusterFlags are kubectl's flags for choosing a cluster and an identity.
type clusterFlags struct {
	flags *genericclioptions.ConfigFlags
}

func addClusterFlags(cmd *cobra.Command) clusterFlags {
	flags := &genericclioptions.ConfigFlags{
		KubeConfig: new(""), Context: new(""), Impersonate: new(""), ImpersonateGroup: &[]string{}, Timeout: new("0"),
	}
	flags.AddFlags(cmd.Flags())
	return clusterFlags{flags}
}

func (c clusterFlags) config() (*rest.Config, error) {
	config, err := c.flags.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	// With no kubeconfig at all, the library falls back to a port on localhost.
	if config.Host == clientcmd.ClusterDefaults.Server {
		return nil, errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")
	}
	config.QPS, config.UserAgent = -1, "narthex/"+buildVersion()
	config.Wrap(registration.RedactTokens)
	return config, nil
}

func (c clusterFlags) client() (client.Client, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, time.Minute)
	return client.New(config, client.Options{Scheme: kinds.Scheme(), FieldOwner: "narthex"})
}
