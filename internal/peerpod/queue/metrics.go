package queue

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/peerpod/limit"
)

var (
	usedMetric    = prometheus.NewDesc("narthex_vm_slots_used", "Slots held by a pool's pods and VMs.", []string{"pool"}, nil)
	limitMetric   = prometheus.NewDesc("narthex_vm_slots_limit", "A pool's limits.total.", []string{"pool"}, nil)
	waitingMetric = prometheus.NewDesc("narthex_vm_pods_waiting", "Pods at a pool's gate.", []string{"pool"}, nil)
	unknownMetric = prometheus.NewDesc("narthex_vms_unknown",
		"VMs in a pool's cloud that have this cluster's mark, but that it cannot show it asked for.", []string{"pool"}, nil)
)

// Describe implements prometheus.Collector.
func (b *Books) Describe(out chan<- *prometheus.Desc) {
	out <- usedMetric
	out <- limitMetric
	out <- waitingMetric
	out <- unknownMetric
}

// Collect implements prometheus.Collector.
func (b *Books) Collect(out chan<- prometheus.Metric) {
	var all []prometheus.Metric
	b.mu.Lock()
	for name, pool := range b.pools {
		l := b.ledger(name)
		all = append(all,
			prometheus.MustNewConstMetric(usedMetric, prometheus.GaugeValue, float64(l.tally[limit.Scope{Level: limit.Total}].VMs), name),
			prometheus.MustNewConstMetric(limitMetric, prometheus.GaugeValue, float64(ptr.Deref(pool.Spec.Limits.Total, 0)), name),
			prometheus.MustNewConstMetric(waitingMetric, prometheus.GaugeValue, float64(l.waiting), name),
			prometheus.MustNewConstMetric(unknownMetric, prometheus.GaugeValue, float64(len(l.unknown)), name))
	}
	b.mu.Unlock()
	for _, metric := range all {
		out <- metric
	}
}

// Meter counts VM-seconds until ctx ends.
func (b *Books) Meter(ctx context.Context, registry prometheus.Registerer) error {
	seconds := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "narthex_vm_seconds_total", Help: "The time for which VMs have existed.",
	}, []string{"pool", "namespace"})
	defer registry.Unregister(b)
	defer registry.Unregister(seconds)
	if err := errors.Join(registry.Register(b), registry.Register(seconds)); err != nil {
		return err
	}
	last := time.Now()
	wait.UntilWithContext(ctx, func(context.Context) {
		b.mu.Lock()
		defer b.mu.Unlock()
		elapsed := time.Since(last)
		last = last.Add(elapsed)
		for name, l := range b.ledgers {
			for _, c := range l.holders {
				vms := len(c.vms)
				// An adaptor goes on without its PeerPod if it cannot write one.
				if vms == 0 && c.stage == bound && l.pool != nil && l.pool.Spec.Provider.External != nil {
					vms = 1
				}
				seconds.WithLabelValues(name, c.Namespace).Add(float64(vms) * elapsed.Seconds())
			}
		}
	}, time.Second)
	return nil
}
