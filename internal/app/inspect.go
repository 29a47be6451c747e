package app

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// Inspect plans the named tasks, or all if none is named, and changes nothing.
// It leaves the store alone, so it works beside a running daemon.
func (a *App) Inspect(ctx context.Context, names []string) ([]controller.Report, error) {
	ctx = a.stopWith(ctx)
	tasks, err := a.selectTasks(names)
	if err != nil {
		return nil, err
	}
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	if err := a.awaitConsul(ctx); err != nil {
		return nil, err
	}

	previewer := controller.Previewer{Driver: terraform, Watcher: a.watcher, Secrets: a.secrets}
	reports := make([]controller.Report, len(tasks))
	var planning errgroup.Group
	planning.SetLimit(controller.Parallelism(a.cfg))
	for i, task := range tasks {
		// A disabled task that is asked for by name is planned: that is how to see what enabling it would do.
		if !task.Enabled && len(names) == 0 {
			reports[i] = controller.NewReport(task.Name)
			reports[i].Result = controller.Skipped
			continue
		}
		planning.Go(func() error {
			reports[i] = a.plan(ctx, previewer, task)
			return nil
		})
	}
	return reports, planning.Wait()
}

// selectTasks returns the named tasks, or all if none is named, in the order of the files.
func (a *App) selectTasks(names []string) ([]config.Task, error) {
	if len(names) == 0 {
		return a.cfg.Tasks, nil
	}
	for _, name := range names {
		if _, found := a.configuredTask(name); !found {
			return nil, &Error{Kind: NoSuchTask, Err: fmt.Errorf("there is no task %q", name)}
		}
	}
	return slices.DeleteFunc(slices.Clone(a.cfg.Tasks), func(t config.Task) bool { return !slices.Contains(names, t.Name) }), nil
}

func (a *App) plan(ctx context.Context, previewer controller.Previewer, task config.Task) controller.Report {
	a.log.Info("planning", "task", task.Name)
	start := time.Now()
	plan, err := previewer.Preview(ctx, a.cfg, task, false)
	attempt := state.Attempt{Start: start, End: time.Now(), Error: a.redactor.Error(failure.From(err, failure.HostError))}

	report := controller.NewReport(task.Name)
	report.Attempts = append(report.Attempts, attempt)
	report.Seconds = attempt.End.Sub(start).Seconds()
	if err != nil {
		report.Fail(attempt.Error)
		return report
	}
	report.Result, report.Plan, report.Counts = state.Succeeded, plan, plan.Counts
	report.Changes = append(report.Changes, plan.Changes...)
	return report
}
