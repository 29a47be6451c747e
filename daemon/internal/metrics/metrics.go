// Package metrics serves Prometheus metrics. Labels hold only task names,
// results, phases, failure codes, providers and their methods, so their number is bounded.
package metrics

import (
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Sources are read at each scrape.
type Sources struct {
	Tasks   func() []controller.Status
	Watches func() (watches int, errors uint64)
	Health  func() *failure.Error
	Version string
	Calls   ProviderCalls
}

// Metrics counts runs as they end, and reads everything else when it is scraped.
type Metrics struct {
	sources  Sources
	registry *prometheus.Registry

	runs, failures, lockWait, sessions, holds, drifts *prometheus.CounterVec
	duration, latency                                 *prometheus.HistogramVec

	mu      sync.Mutex
	counted map[string]bool // tasks that have series
}

var (
	phase       = describe("task_phase", "1 for the phase that the task is in.", "task", "phase")
	failing     = describe("task_failing", "1 if the task's last run failed.", "task")
	held        = describe("task_held", "1 if the task is held.", "task")
	drifted     = describe("task_drifted", "1 if drift was found and has not been repaired.", "task")
	outOfStep   = describe("task_out_of_step_seconds", "How long the infrastructure may have differed from Consul; 0 if it is in step.", "task")
	lastSuccess = describe("task_last_success_timestamp_seconds", "When the task's last successful run ended; 0 if none has.", "task")
	gated       = describe("task_gated", "1 if a freeze, a pause or a dependency keeps the task from running.", "task", "code")
	instances   = describe("task_instances", "Instances that are not applied as Consul has them, by the rule that they are under.", "task", "standing")
	queueDepth  = describe("queue_depth", "Tasks that are waiting for one of max_parallel_tasks.")
	watches     = describe("watches", "Distinct Consul queries that are being watched.")
	watchErrors = describe("watch_errors_total", "Requests of watches that failed.")
	consulUp    = describe("consul_up", "0 once Consul has been unreachable or refusing for 10 s.")
	buildInfo   = describe("build_info", "Always 1.", "version")
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("lockstep_"+name, help, labels, nil)
}

// New registers every metric.
func New(sources Sources) *Metrics {
	m := &Metrics{sources: sources, registry: prometheus.NewRegistry(), counted: map[string]bool{}}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(m.registry).NewCounterVec(prometheus.CounterOpts{Name: "lockstep_" + name, Help: help}, append([]string{"task"}, labels...))
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		opts := prometheus.HistogramOpts{Name: "lockstep_" + name, Help: help, Buckets: []float64{0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800}}
		return promauto.With(m.registry).NewHistogramVec(opts, []string{"task"})
	}
	m.runs = counter("runs_total", "Runs that have ended, by result and failure code.", "result", "code")
	m.failures = counter("attempt_failures_total", "Attempts that failed, including those that a retry made good.", "code")
	m.lockWait = counter("lock_wait_seconds_total", "Time spent waiting for the state lock.")
	m.sessions = counter("sessions_invalidated_total", "Attempts that lost their Consul session.")
	m.holds = counter("holds_total", "Runs that ended in a hold.", "code")
	m.drifts = counter("drift_detected_total", "Times that drift was found.")
	m.duration = histogram("run_duration_seconds", "Time from the start of a run to its end.")
	m.latency = histogram("change_to_applied_seconds", "Time from a change in Consul to the end of the run that applied it.")
	m.registry.MustRegister(m, sources.Calls.seconds, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Handler serves the metrics of the tasks that are shown or, given nil, all that there are.
func (m *Metrics) Handler(shown func(task string) bool) http.Handler {
	var gatherer prometheus.Gatherer = m.registry
	if shown != nil {
		gatherer = someTasks{m.registry, shown}
	}
	serve := promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.track(m.sources.Tasks())
		serve.ServeHTTP(w, r)
	})
}

// RunEnded counts a run.
func (m *Metrics) RunEnded(run state.Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.counted[run.Task] = true
	code := ""
	if run.Error != nil {
		code = string(run.Error.Code)
	}
	m.runs.WithLabelValues(run.Task, string(run.Result), code).Inc()
	m.duration.WithLabelValues(run.Task).Observe(run.End.Sub(run.Start).Seconds())
	if run.Result == state.Held {
		m.holds.WithLabelValues(run.Task, code).Inc()
	}
	if latency, known := run.Latency(); known {
		m.latency.WithLabelValues(run.Task).Observe(latency.Seconds())
	}
	if run.Drifted {
		m.drifts.WithLabelValues(run.Task).Inc()
	}
	for _, attempt := range run.Attempts {
		m.lockWait.WithLabelValues(run.Task).Add(attempt.LockWait)
		if attempt.Error == nil || attempt.Error.Code.Class() == failure.Held {
			continue
		}
		m.failures.WithLabelValues(run.Task, string(attempt.Error.Code)).Inc()
		if attempt.Error.Code == failure.SessionInvalidated {
			m.sessions.WithLabelValues(run.Task).Inc()
		}
	}
}

// track starts each task's plain counters at zero, so that their first step
// shows in increase(), and drops the series of tasks that are gone.
func (m *Metrics) track(tasks []controller.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	gone := m.counted
	m.counted = make(map[string]bool, len(tasks))
	for _, task := range tasks {
		name := task.Task.Name
		m.counted[name] = true
		delete(gone, name)
		for _, counter := range []*prometheus.CounterVec{m.lockWait, m.sessions, m.drifts} {
			counter.WithLabelValues(name)
		}
	}
	for name := range gone {
		for _, vec := range []*prometheus.MetricVec{
			m.runs.MetricVec, m.failures.MetricVec, m.lockWait.MetricVec, m.sessions.MetricVec,
			m.holds.MetricVec, m.drifts.MetricVec, m.duration.MetricVec, m.latency.MetricVec,
		} {
			vec.DeletePartialMatch(prometheus.Labels{"task": name})
		}
	}
}

// Describe implements prometheus.Collector. It names nothing, since the tasks vary.
func (m *Metrics) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. In a cluster, each member reports its own tasks.
func (m *Metrics) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	queued := 0.0
	for _, task := range m.sources.Tasks() {
		if task.Remote {
			continue
		}
		name, enabled := task.Task.Name, task.Task.Enabled
		queued += one(task.Queued)
		gauge(phase, 1, name, string(task.Phase))
		stopped := task.Error != nil && task.Error.Code == failure.HostError && len(task.Recent) == 0 // by its records
		gauge(failing, one(enabled && (stopped || len(task.Recent) > 0 && task.Recent[0].Result == state.Failed)), name)
		gauge(held, one(enabled && task.Hold != nil), name)
		gauge(drifted, one(enabled && task.Drift != nil), name)
		gauge(outOfStep, one(!task.OutOfStep.IsZero())*time.Since(task.OutOfStep).Seconds(), name)
		gauge(lastSuccess, float64(max(task.LastSuccess.UnixMilli(), 0))/1000, name)
		if task.Gate != nil {
			gauge(gated, 1, name, string(task.Gate.Code))
		}
		counts := map[state.StandingKind]float64{}
		if task.Task.Instances != (config.Instances{}) {
			counts = map[state.StandingKind]float64{state.Waiting: 0, state.Draining: 0, state.Quarantined: 0}
		}
		for _, standing := range task.Placements.Unsettled() {
			counts[standing.Kind]++
		}
		for kind, count := range counts {
			gauge(instances, count, name, string(kind))
		}
	}
	count, errors := m.sources.Watches()
	gauge(queueDepth, queued)
	gauge(watches, float64(count))
	gauge(consulUp, one(m.sources.Health() == nil))
	gauge(buildInfo, 1, m.sources.Version)
	out <- prometheus.MustNewConstMetric(watchErrors, prometheus.CounterValue, float64(errors))
}

func one(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
