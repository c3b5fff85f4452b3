package crds

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const monitorInterval = 5 * time.Second

// Monitor reports missing definitions in a metric and in the log. Every replica runs one.
type Monitor struct {
	live    client.Reader
	log     *slog.Logger
	served  *prometheus.GaugeVec
	missing map[Definition]bool
}

// NewMonitor registers the metric. live must not read from a cache.
func NewMonitor(live client.Reader, registerer prometheus.Registerer, log *slog.Logger) *Monitor {
	served := promauto.With(registerer).NewGaugeVec(prometheus.GaugeOpts{
		Name: "narthex_crd_served", Help: "1 for a CustomResourceDefinition that is served, and 0 for one that is missing or being deleted.",
	}, []string{"crd"})
	return &Monitor{live: live, log: log, served: served, missing: map[Definition]bool{}}
}

// NeedLeaderElection implements manager.LeaderElectionRunnable.
func (*Monitor) NeedLeaderElection() bool { return false }

// Start implements manager.Runnable.
func (m *Monitor) Start(ctx context.Context) error {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, d := range All {
			m.observe(d, d.Check(ctx, m.live))
		}
	}, monitorInterval)
	return nil
}

// observe records the result of a check. If the check itself failed, the metric keeps its last value.
func (m *Monitor) observe(d Definition, err error) {
	switch {
	case errors.Is(err, ErrMissing):
		if !m.missing[d] {
			m.log.Error("a CustomResourceDefinition is missing", "crd", d.Name(), "effect", d.effect)
		}
		m.missing[d] = true
		m.served.WithLabelValues(d.Name()).Set(0)
	case err == nil:
		if m.missing[d] {
			m.log.Info("a CustomResourceDefinition has returned", "crd", d.Name())
		}
		m.missing[d] = false
		m.served.WithLabelValues(d.Name()).Set(1)
	}
}
