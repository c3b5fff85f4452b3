package admission

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// stateLost counts the policies that were deleted with their CRD.
const stateLost = "Lost"

var (
	policiesMetric = prometheus.NewDesc("narthex_policies",
		"PodPolicies known to this replica, by state.", []string{"state"}, nil)
	certificateMetric = prometheus.NewDesc("narthex_certificate_expiry_timestamp_seconds",
		"When the certificate that this replica serves expires.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *state) Describe(out chan<- *prometheus.Desc) {
	out <- policiesMetric
	out <- certificateMetric
}

// Collect implements prometheus.Collector.
func (s *state) Collect(out chan<- prometheus.Metric) {
	counts := map[string]float64{
		v1alpha1.ReasonActive: 0, v1alpha1.ReasonSuspended: 0, v1alpha1.ReasonHeld: 0, v1alpha1.ReasonRefusing: 0, stateLost: 0,
	}
	for _, entry := range s.policies.Entries() {
		state := entry.State(time.Now())
		if s.retainer.lost.Load() {
			state = stateLost
		}
		counts[state]++
	}
	for name, count := range counts {
		out <- prometheus.MustNewConstMetric(policiesMetric, prometheus.GaugeValue, count, name)
	}
	if certificate, err := s.certificate.Certificate(nil); err == nil {
		out <- prometheus.MustNewConstMetric(certificateMetric, prometheus.GaugeValue, float64(certificate.Leaf.NotAfter.Unix()))
	}
}
