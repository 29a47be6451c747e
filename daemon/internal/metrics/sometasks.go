package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// someTasks gathers the series of some tasks. Those with no task sum all tasks up, so it keeps only two.
type someTasks struct {
	all   prometheus.Gatherer
	shown func(task string) bool
}

func (s someTasks) Gather() ([]*dto.MetricFamily, error) {
	families, err := s.all.Gather()
	isShown := func(label *dto.LabelPair) bool { return label.GetName() == "task" && s.shown(label.GetValue()) }
	for _, family := range families {
		if name := family.GetName(); name != "lockstep_consul_up" && name != "lockstep_build_info" {
			family.Metric = slices.DeleteFunc(family.Metric, func(series *dto.Metric) bool { return !slices.ContainsFunc(series.GetLabel(), isShown) })
		}
	}
	return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool { return len(family.GetMetric()) == 0 }), err
}
