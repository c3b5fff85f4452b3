package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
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
		if err != nil {
			return err
		}
		if timeout <= 0 {
			return errors.New("must be above zero")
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

// clusterFlags are kubectl's flags for choosing a cluster and an identity. They do not use cli-runtime's
// ConfigFlags, which imports kustomize and with it the package plugin: see TestNothingImportsThePluginPackage.
type clusterFlags struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides *clientcmd.ConfigOverrides
}

func addClusterFlags(cmd *cobra.Command) clusterFlags {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{ClusterDefaults: clientcmd.ClusterDefaults}
	rules.DefaultClientConfig = &clientcmd.DefaultClientConfig
	flags := cmd.Flags()
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "Path to the kubeconfig file to use for CLI requests.")
	flags.StringVar(&overrides.CurrentContext, "context", "", "The name of the kubeconfig context to use")
	flags.StringVar(&overrides.AuthInfo.Impersonate, "as", "",
		"Username to impersonate for the operation. User could be a regular user or a service account in a namespace.")
	flags.StringArrayVar(&overrides.AuthInfo.ImpersonateGroups, "as-group", nil,
		"Group to impersonate for the operation, this flag can be repeated to specify multiple groups.")
	flags.StringVar(&overrides.Timeout, "request-timeout", "0", "The length of time to wait before giving up on a single server request. "+
		"Non-zero values should contain a corresponding time unit (e.g. 1s, 2m, 3h). A value of zero means don't timeout requests.")
	return clusterFlags{rules: rules, overrides: overrides}
}

var errNoCluster = errors.New("no cluster is configured; set KUBECONFIG or pass --kubeconfig")

func (c clusterFlags) config() (*rest.Config, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(c.rules, c.overrides).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errNoCluster
	}
	if err != nil {
		return nil, err
	}
	// With no kubeconfig at all, the library falls back to a port on localhost.
	if config.Host == clientcmd.ClusterDefaults.Server {
		return nil, errNoCluster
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
