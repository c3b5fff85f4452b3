package cli

import (
	"cmp"
	"errors"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/narthex-dev/narthex/internal/admission"
	"github.com/narthex-dev/narthex/internal/admission/compiled"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/lockout/monitor"
	"github.com/narthex-dev/narthex/internal/peerpod"
	"github.com/narthex-dev/narthex/internal/peerpod/sizing"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant"
)

func serveCommand(catalog *policy.Catalog) *cobra.Command {
	o := admission.Options{PoolSteps: sizing.Steps}
	peers := peerpod.Options{Admits: registration.Admits}
	var tenants tenant.Options
	var checking monitor.Options
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the webhooks and their controllers",
		Long:  "Run the webhooks and their controllers. The chart runs this command. It logs JSON to standard error.",
		Args:  cobra.NoArgs,
	}
	flags, cluster := cmd.Flags(), addClusterFlags(cmd)
	flags.StringVar(&o.Namespace, "namespace", metav1.NamespaceSystem, "the namespace of Narthex's Service, Deployment and Lease")
	flags.StringVar(&o.SecretNamespace, "secret-namespace", "narthex-secrets", "the namespace of the Secrets that Narthex reads")
	flags.StringVar(&o.Service, "service", "narthex", "the name of Narthex's Service, Deployment and service account")
	flags.StringVar(&o.URL, "webhook-url", "", "register this https://HOST:PORT instead of the Service, to run outside the cluster")
	flags.StringVar(&o.WebhookAddress, "webhook-address", ":9443", "where the webhooks listen")
	flags.StringVar(&o.MetricsAddress, "metrics-address", ":8080", "where /metrics listens, or 0 for nowhere")
	flags.StringVar(&o.HealthAddress, "health-address", ":8081", "where /healthz and /readyz listen")
	flags.BoolVar(&o.WebhookToken, registration.TokenFlag, true, "answer only the API server, by a secret in the registered paths")
	flags.StringVar(&o.ClientCAFile, "client-ca-file", "", "accept only webhook clients with a certificate from this CA")
	flags.DurationVar(&o.WebhookTimeout, "webhook-timeout", 10*time.Second, "how long the API server waits for an answer")
	flags.DurationVar(&o.CertificateLifetime, "certificate-lifetime", 365*24*time.Hour,
		"how long a serving certificate lasts; it is replaced after two thirds")
	flags.DurationVar(&o.CertificateOverlap, "certificate-overlap", time.Minute,
		"how long a certificate is trusted before and after it is served, and a token after it is replaced")
	flags.DurationVar(&o.DrainDelay, "drain-delay", 5*time.Second, "how long to go on serving after a signal to stop")
	flags.BoolVar(&o.Compile, "compile", true, "compile policies into the API server's own, where that is exact")
	flags.DurationVar(&o.CompileSettle, "compile-settle", compiled.DefaultSettle,
		"how long every API server needs to load a changed admission policy")
	flags.DurationVar(&checking.Interval, "check-interval", 10*time.Minute, "how often to check the cluster for lockouts, or 0 for never")
	flags.StringArrayVar(&checking.Assumptions, "assume", nil, "a `file` of assumptions for that check; repeatable")
	flags.BoolVar(&peers.Enabled, "peer-pods", true, "run the controllers for VMPools")
	flags.DurationVar(&peers.CloudTimeout, "cloud-timeout", time.Minute, "how long one call to a cloud may take")
	flags.Float64Var(&peers.CloudRate, "cloud-rate", 10, "the most calls a second to one pool's cloud")
	flags.DurationVar(&peers.PollInterval, "cloud-poll-interval", time.Second, "how often to look at a VM that boots or goes")
	flags.DurationVar(&peers.SweepInterval, "sweep-interval", 5*time.Minute, "how often to look for VMs that have no record")
	flags.BoolVar(&tenants.Enabled, "tenants", true, "sync Tenants, and serve their kubelet proxy")
	flags.StringVar(&tenants.ProxyListen, "proxy-address", ":10250", "where the kubelet proxy listens")
	flags.StringVar(&tenants.ProxyAddress, "proxy-advertise-address",
		"", "the HOST:PORT at which tenants reach that proxy (default Narthex's Service)")
	flags.StringVar(&tenants.ProxyCertDir, "proxy-cert-dir", "",
		"a `folder` with the proxy's tls.crt and tls.key; without it the proxy signs its own")
	stepTimeoutFlag(cmd, catalog)
	logger := logFlag(cmd)

	cmd.RunE = action(func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(o.Validate(), peers.Validate()); err != nil {
			return badInput(err)
		}
		log := logger()
		log.Info("starting", "version", buildVersion(), "steps", catalog.Names())
		peers.Namespace, peers.SecretNamespace = o.Namespace, o.SecretNamespace
		tenants.SecretNamespace, tenants.User = o.SecretNamespace, o.User()
		tenants.ProxyAddress = cmp.Or(tenants.ProxyAddress, o.Service+"."+o.Namespace+".svc:10250")
		limitFootprint()
		followMemoryLimit(cmd.Context(), log)
		config, err := cluster.config()
		if err == nil {
			err = admission.Serve(cmd.Context(), config, catalog, o, log, func(mgr manager.Manager, policies func() (*policy.Chain, error)) error {
				tenants.Chain = policies
				return errors.Join(checking.Add(mgr, log), peers.Add(mgr, log), tenants.Add(mgr, log))
			})
		}
		return stopped(log, err)
	})
	return cmd
}
