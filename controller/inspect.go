package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// Inspection is what Once would do.
type Inspection struct {
	Reports    []Report // first those of the files' tasks, in their order
	LeftBehind []LeftBehind
}

// HasChanges also counts a task that is removed, although its device stays as it is.
func (i Inspection) HasChanges() bool {
	return slices.ContainsFunc(i.Reports, Report.HasChanges) || slices.ContainsFunc(i.LeftBehind, func(l LeftBehind) bool { return l.Removed })
}

// Inspect plans the tasks that Once would run, each after its dependencies and with the outputs that those
// would then have. It needs Options.Scratch. With recorded inputs, it plans against those and an empty state.
func (c *Controller) Inspect(ctx context.Context, names []string, recorded Recorded) (Inspection, error) {
	defer c.sets.close()
	if recorded == nil {
		if err := c.findTasks(ctx); err != nil {
			return Inspection{}, err
		}
	}
	workers, err := c.selectWorkers(names)
	if err != nil {
		return Inspection{}, err
	}
	in := inspector{Controller: c, recorded: recorded, named: len(names) > 0, tasks: map[string]*roster.Definition{}, reports: map[string]Report{}}
	for name, w := range workers {
		in.tasks[name] = w.mailbox.latest().Definition
	}
	if recorded == nil {
		if in.forecastInputs, err = in.gatherForecastInputs(ctx); err != nil {
			return Inspection{}, err
		}
	}
	for _, level := range in.levels() {
		forecast := in.forecast()
		for _, report := range wait.Map(level, Parallelism(c.Config()), func(name string) Report { return in.inspect(ctx, name, forecast[name].Constraints) }) {
			in.reports[report.Task] = report
		}
	}
	inspection := Inspection{Reports: in.conclude()}
	if recorded == nil && len(names) == 0 {
		inspection.LeftBehind, err = c.leftBehind(ctx)
	}
	return inspection, err
}

// inspector is one call of Inspect.
type inspector struct {
	*Controller
	recorded       Recorded
	named          bool // the tasks were asked for by name
	tasks          map[string]*roster.Definition
	forecastInputs map[string]forecastInput
	reports        map[string]Report // of the earlier levels, still with their plans' outputs
}

// levels groups the tasks, so that each comes in a later group than its dependencies.
func (in inspector) levels() (levels [][]string) {
	placed := map[string]bool{}
	for left := slices.Sorted(maps.Keys(in.tasks)); len(left) > 0; {
		var level, later []string
		for _, name := range left {
			if slices.ContainsFunc(in.tasks[name].Task.DependsOn, func(other string) bool { return in.tasks[other] != nil && !placed[other] }) {
				later = append(later, name)
			} else {
				level = append(level, name)
			}
		}
		for _, name := range level {
			placed[name] = true
		}
		levels, left = append(levels, level), later
	}
	return levels
}

// isPlanned is true of a disabled task that is asked for by name: that is how to see what enabling it would do.
func (in inspector) isPlanned(name string) bool {
	return in.tasks[name] != nil && (in.tasks[name].Task.Enabled || in.named)
}

func (in inspector) inspect(ctx context.Context, name string, constraints roster.Constraints) Report {
	d, report := in.tasks[name], newReport(name)
	switch {
	case !in.isPlanned(name):
		report.Result = Skipped
		return report
	case d.Broken != nil:
		report.Fail(in.options.Redactor.Error(d.Broken))
		return report
	}

	in.options.Log.Info("planning", "task", name)
	start := time.Now()
	plan, err := in.preview(ctx, d.Task, constraints, &report)
	if unknown := failure.From(err, failure.HostError); unknown.Has(failure.AwaitsDependency) { // and Once would wait for that
		plan, err = &state.Plan{Text: fmt.Sprintf("It can't be planned yet: %s.\n", in.options.Redactor.String(unknown.Message))}, nil
		report.Also = append(report.Also, "it makes changes that can't be shown before its dependencies have run")
	}
	attempt := state.Attempt{Start: start, End: time.Now(), Error: in.maskedError(err, failure.HostError)}
	report.Attempts, report.Seconds = append(report.Attempts, attempt), attempt.End.Sub(start).Seconds()
	if err != nil {
		report.Fail(attempt.Error)
		report.Also = nil // a run would not get so far
		return report
	}
	if plan.Unfinished {
		report.Also = append(report.Also, "it finishes what an earlier run has begun, so it may create less than its plan shows")
	}
	report.Result, report.Plan, report.Counts = state.Succeeded, plan, plan.Counts
	report.Changes, report.Instances = append(report.Changes, plan.Changes...), plan.Instances
	return report
}

// preview also notes in the report what Once would do besides the plan.
func (in inspector) preview(ctx context.Context, task config.Task, constraints roster.Constraints, report *Report) (*state.Plan, error) {
	o := PreviewOptions{constraints: constraints}
	if in.recorded != nil {
		inputs, err := in.recorded(task)
		if err != nil {
			return nil, err
		}
		o.recorded, o.dependencies = &inputs.Data, in.dependenciesOf(task, inputs.Dependencies)
		return in.Preview(ctx, task, o)
	}

	if task.RenamedFrom != "" {
		moving, err := in.options.Driver.Resources(ctx, in.Config().BeforeRename(task))
		if err != nil {
			return nil, err
		}
		if moving > 0 {
			report.Also = append(report.Also, fmt.Sprintf("it takes over the state of task %q, with %d resources", task.RenamedFrom, moving))
		}
	}
	if end, destroys := in.sets.endOf(task); destroys && time.Until(end) <= 0 {
		o.Destroy, o.guarded = true, true
		report.Also = append(report.Also, "its service is gone, so the set destroys it, with its state")
	} else if destroys && time.Until(end) < previewHorizon {
		report.Also = append(report.Also, "its service is gone, so the set destroys all that it has, from "+end.Format(time.RFC3339))
	}
	o.dependencies = in.dependenciesOf(task, nil)
	return in.Preview(ctx, task, o)
}

// dependenciesOf returns the reader of a task's dependencies' outputs: those that are given, or else the planned ones, or else the states'.
func (in inspector) dependenciesOf(task config.Task, given workspace.Outputs) OutputsReader {
	return func(ctx context.Context) (outputs workspace.Outputs, err error) {
		outputs = workspace.Outputs{}
		for _, name := range task.DependsOn {
			values, isGiven := given[name]
			switch earlier := in.reports[name]; {
			case isGiven:
			case earlier.Plan != nil && earlier.Plan.OutputValues != nil:
				values = earlier.Plan.OutputValues
			case earlier.Plan != nil || earlier.Error != nil:
				return nil, failure.New(failure.AwaitsDependency, "it takes the outputs of task %q, which has no plan", name)
			case in.recorded == nil:
				if values, err = in.outputsOfDependency(ctx, name); err != nil {
					return nil, err
				}
			}
			outputs[name] = values
		}
		return outputs, nil
	}
}

// conclude says in each report what would keep its plan back, now that the holds are known.
func (in inspector) conclude() []Report {
	forecast, place, inFiles := in.forecast(), map[string]int{}, in.Config().Tasks
	for i, task := range inFiles {
		place[task.Name] = i - len(inFiles)
	}
	reports := slices.SortedFunc(maps.Values(in.reports), func(a, b Report) int {
		return cmp.Or(cmp.Compare(place[a.Task], place[b.Task]), cmp.Compare(a.Task, b.Task))
	})
	for i, report := range reports {
		if report.Plan == nil {
			continue
		}
		report.Plan = report.Plan.WithoutSecrets()
		if predicted, isForecast := forecast[report.Task]; isForecast {
			report.Instances, report.Plan.Instances = predicted.Roster.Standings, predicted.Roster.Standings
			if predicted.Gate != nil && (predicted.Blocked || predicted.Roster.Has(state.Gated)) {
				report.KeptBack = in.options.Redactor.Error(predicted.Gate.Reason.ForTask(report.Task))
			}
		}
		reports[i] = report
	}
	return reports
}
