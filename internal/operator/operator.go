// Package operator is the process that "narthex serve" runs. It gives each role its identity,
// Lease, probes, metrics and clock, and knows nothing about what the roles do.
package operator

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// Options configure the process.
type Options struct {
	Install
	MetricsAddress, HealthAddress string
}

// Runner runs one role until ctx ends. An error stops the process.
type Runner func(ctx context.Context, env Env) error

// Run returns once ctx has ended, or a role has failed, and every role has stopped.
//
// A process with one role is expected to have that role's credentials. In a process with
// several, each impersonates its own service account, because the cluster's guards go by that name.
// A config that impersonates somebody already is left as it is.
func Run(ctx context.Context, config *rest.Config, o Options, log *slog.Logger, roles map[Role]Runner) error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	replica, probes := hostname+"-"+rand.String(8), newProbes(roles)
	roleInfo := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "narthex_role_info", Help: "1 for each role that this replica runs.",
	}, []string{"role"})
	if err := metrics.Registry.Register(roleInfo); err != nil {
		return err
	}
	defer metrics.Registry.Unregister(roleInfo)

	// Probes and metrics outlive the signal, so that a draining replica can say that it is not ready.
	serversCtx, stopServers := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServers()
	process, ctx := errgroup.WithContext(ctx)
	process.Go(func() error { return probes.serve(serversCtx, o.HealthAddress) })
	process.Go(func() error { return serveMetrics(serversCtx, o.MetricsAddress) })

	running, ctx := errgroup.WithContext(ctx)
	for role, run := range roles {
		roleInfo.WithLabelValues(string(role)).Set(1)
		env := Env{
			Install: o.Install, Role: role, Replica: replica, Config: rest.CopyConfig(config),
			Clock: clock.RealClock{}, Log: log.With("role", role), probes: probes,
		}
		if len(roles) > 1 && config.Impersonate.UserName == "" {
			env.Config.Impersonate = rest.ImpersonationConfig{UserName: o.User(role)}
		}
		running.Go(func() error {
			if err := run(ctx, env); err != nil {
				return fmt.Errorf("role %s: %w", role, err)
			}
			return nil
		})
	}
	process.Go(func() error {
		defer stopServers()
		return running.Wait()
	})
	return process.Wait()
}

func serveMetrics(ctx context.Context, address string) error {
	server, err := metricsserver.NewServer(metricsserver.Options{BindAddress: address}, nil, nil)
	if err != nil || server == nil { // there is no server for the address "0"
		return err
	}
	return server.Start(ctx)
}
