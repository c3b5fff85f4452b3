package tenant

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// gauges have one series for each tenant.
type gauges struct{ ready, onHold, missing *prometheus.GaugeVec }

func newGauges() gauges {
	gauge := func(name, help string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"tenant"})
	}
	return gauges{
		ready:   gauge("narthex_tenant_ready", "1 for a tenant that is being synced, and 0 for one that is not."),
		onHold:  gauge("narthex_tenant_on_hold", "1 for a tenant whose sync waits for the operator to say what to keep."),
		missing: gauge("narthex_tenant_missing_objects", "A tenant's guards and copies that are gone from the host and cannot be put back."),
	}
}

func (g gauges) register() error {
	return errors.Join(metrics.Registry.Register(g.ready), metrics.Registry.Register(g.onHold), metrics.Registry.Register(g.missing))
}

func (g gauges) set(tenant string, ready, onHold bool, missing int) {
	oneIf := map[bool]float64{true: 1}
	g.ready.WithLabelValues(tenant).Set(oneIf[ready])
	g.onHold.WithLabelValues(tenant).Set(oneIf[onHold])
	g.missing.WithLabelValues(tenant).Set(float64(missing))
}

func (g gauges) remove(tenant string) {
	g.ready.DeleteLabelValues(tenant)
	g.onHold.DeleteLabelValues(tenant)
	g.missing.DeleteLabelValues(tenant)
}
