package webhook

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	admissionv1 "k8s.io/api/admission/v1"
)

type result string

const (
	resultAllowed result = "allowed"
	resultPatched result = "patched"
	resultRefused result = "refused"
	resultError   result = "error"

	outcomeRefused = "refused"
	outcomeWarned  = "warned"
)

// Metrics counts what the webhooks do.
type Metrics struct {
	requests *prometheus.CounterVec
	duration *prometheus.HistogramVec
	findings *prometheus.CounterVec
}

// NewMetrics registers the webhooks' metrics.
func NewMetrics(registerer prometheus.Registerer) *Metrics {
	factory := promauto.With(registerer)
	return &Metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "narthex_admission_requests_total", Help: "Admission requests, by webhook and result.",
		}, []string{"webhook", "result"}),
		duration: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "narthex_admission_duration_seconds", Help: "Time taken to answer an admission request.",
			Buckets: prometheus.ExponentialBuckets(0.0001, 2, 18),
		}, []string{"webhook"}),
		findings: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "narthex_policy_findings_total", Help: "Refusals and warnings, by the policy and step that gave them.",
		}, []string{"policy", "step", "cause", "outcome"}),
	}
}

// observer starts one webhook's series at zero, so that rates work from the first error.
func (m *Metrics) observer(webhook string) func(result, time.Duration) {
	counters := map[result]prometheus.Counter{}
	for _, r := range []result{resultAllowed, resultPatched, resultRefused, resultError} {
		counters[r] = m.requests.WithLabelValues(webhook, string(r))
	}
	duration := m.duration.WithLabelValues(webhook)
	return func(r result, took time.Duration) {
		counters[r].Inc()
		duration.Observe(took.Seconds())
	}
}

func resultOf(response *admissionv1.AdmissionResponse) result {
	switch {
	case !response.Allowed:
		return resultRefused
	case response.Patch != nil:
		return resultPatched
	default:
		return resultAllowed
	}
}
