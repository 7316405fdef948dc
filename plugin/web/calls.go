package web

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// Calls counts and times CSI calls.
type Calls struct {
	count   *prometheus.CounterVec
	seconds *prometheus.HistogramVec
	start   time.Time
	changed atomic.Int64 // when a call last changed a volume, as the time since start
}

// NewCalls returns counts of zero.
func NewCalls() *Calls {
	return &Calls{
		start: time.Now(),
		count: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "pannier_calls_total", Help: "CSI calls, by method and gRPC code.",
		}, []string{"method", "code"}),
		seconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "pannier_call_duration_seconds", Help: "How long CSI calls took.",
			Buckets: []float64{.0005, .001, .0025, .005, .01, .025, .1, .25, 1, 2.5, 10, 30, 120},
		}, []string{"method"}),
	}
}

// Observe records a call that has ended.
func (c *Calls) Observe(method, code string, took time.Duration) {
	c.count.WithLabelValues(method, code).Inc()
	c.seconds.WithLabelValues(method).Observe(took.Seconds())
	// Nomad probes and asks for capabilities all the time.
	if method != "Probe" && !strings.Contains(method, "Get") && !strings.HasPrefix(method, "List") {
		c.changed.Store(int64(time.Since(c.start)))
	}
}

func (c *Calls) lastChange() time.Time { return c.start.Add(time.Duration(c.changed.Load())) }
