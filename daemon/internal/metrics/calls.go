package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// ProviderCalls counts and times the calls to hosted providers.
type ProviderCalls struct {
	seconds *prometheus.HistogramVec
}

// NewProviderCalls returns counters that Sources can then name.
func NewProviderCalls() ProviderCalls {
	return ProviderCalls{prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "lockstep_provider_call_seconds", Help: "Calls to hosted providers, without the wait for provider_limit.",
		Buckets: []float64{0.01, 0.1, 0.5, 1, 5, 30, 300},
	}, []string{"provider", "method"})}
}

// Ended counts one call.
func (c ProviderCalls) Ended(provider, method string, took time.Duration) {
	c.seconds.WithLabelValues(provider, method).Observe(took.Seconds())
}
