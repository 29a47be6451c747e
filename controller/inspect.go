package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// Inspect plans the tasks that Once would run, first those of the files in their order. It
// needs Options.Scratch. With recorded inputs, it plans against those and an empty state.
func (c *Controller) Inspect(ctx context.Context, names []string, recorded Recorded) ([]Report, error) {
	defer c.sets.close()
	if recorded == nil {
		if err := c.findTasks(ctx); err != nil {
			return nil, err
		}
	}
	workers, err := c.selectWorkers(names)
	if err != nil {
		return nil, err
	}
	place, inFiles := map[string]int{}, c.Config().Tasks
	for i, task := range inFiles {
		place[task.Name] = i - len(inFiles)
	}
	order := slices.SortedFunc(maps.Keys(workers), func(a, b string) int { return cmp.Or(cmp.Compare(place[a], place[b]), cmp.Compare(a, b)) })

	return wait.Map(order, Parallelism(c.Config()), func(name string) Report {
		d, report := workers[name].mailbox.latest().Definition, newReport(name)
		// A disabled task that is asked for by name is planned: that is how to see what enabling it would do.
		switch {
		case !d.Task.Enabled && len(names) == 0:
			report.Result = Skipped
		case d.Broken != nil:
			report.Fail(c.o.Redactor.Error(d.Broken))
		default:
			c.inspect(ctx, d.Task, recorded, &report)
		}
		return report
	}), nil
}

func (c *Controller) inspect(ctx context.Context, task config.Task, recorded Recorded, report *Report) {
	c.o.Log.Info("planning", "task", task.Name)
	start := time.Now()
	var plan *state.Plan
	var err error
	if task.RenamedFrom != "" {
		err = c.o.Store.Rename(ctx, task.RenamedFrom, task.Name)
	}
	if err == nil {
		plan, err = c.Preview(ctx, task, PreviewOptions{recorded: recorded})
	}
	attempt := state.Attempt{Start: start, End: time.Now(), Error: c.o.Redactor.Error(failure.From(err, failure.HostError))}
	report.Attempts, report.Seconds = append(report.Attempts, attempt), attempt.End.Sub(start).Seconds()
	if err != nil {
		report.Fail(attempt.Error)
		return
	}
	report.Result, report.Plan, report.Counts = state.Succeeded, plan, plan.Counts
	report.Changes, report.Instances = append(report.Changes, plan.Changes...), plan.Instances
}
