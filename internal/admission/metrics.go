package admission

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// stateLost counts the policies that were deleted with their CRD.
const stateLost = "Lost"

var (
	policiesMetric = prometheus.NewDesc("narthex_policies",
		"PodPolicies known to this replica, by state.", []string{"state"}, nil)
	registeredMetric = prometheus.NewDesc("narthex_webhooks_registered",
		"0 while a webhook configuration is missing or blank, or the leader cannot write it. Otherwise 1.", nil, nil)
	certificateMetric = prometheus.NewDesc("narthex_certificate_expiry_timestamp_seconds",
		"When the certificate that this replica serves expires.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *state) Describe(out chan<- *prometheus.Desc) {
	out <- policiesMetric
	out <- registeredMetric
	out <- certificateMetric
}

// Collect implements prometheus.Collector.
func (s *state) Collect(out chan<- prometheus.Metric) {
	if certificate, err := s.certificate.Certificate(nil); err == nil {
		out <- prometheus.MustNewConstMetric(certificateMetric, prometheus.GaugeValue, float64(certificate.Leaf.NotAfter.Unix()))
	}
	if !s.synced() {
		return
	}
	registered := s.registered(context.Background())
	if registered {
		out <- prometheus.MustNewConstMetric(registeredMetric, prometheus.GaugeValue, 1)
	} else {
		out <- prometheus.MustNewConstMetric(registeredMetric, prometheus.GaugeValue, 0)
	}
	counts := map[string]float64{
		v1alpha1.ReasonActive: 0, v1alpha1.ReasonSuspended: 0, v1alpha1.ReasonHeld: 0, v1alpha1.ReasonRefusing: 0,
		v1alpha1.ReasonUnregistered: 0, v1alpha1.ReasonTypeErrors: 0, stateLost: 0,
	}
	for _, entry := range s.policies.Entries() {
		switch {
		case s.policies.Lost():
			counts[stateLost]++
		case !registered:
			counts[v1alpha1.ReasonUnregistered]++
		default:
			counts[entry.State(s.clock.Now())]++
		}
	}
	for name, count := range counts {
		out <- prometheus.MustNewConstMetric(policiesMetric, prometheus.GaugeValue, count, name)
	}
}
