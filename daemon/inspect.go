package daemon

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

// Inspect plans the named tasks, or all if none is named, and changes nothing. It
// only reads the store, so it works beside a running daemon. With a file of
// inputs, it plans against those and an empty state, and does not use Consul.
func (a *App) Inspect(ctx context.Context, names []string, inputsFile string) ([]controller.Report, error) {
	ctx = a.stopWith(ctx)
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	previewer := controller.Previewer{Driver: terraform, Watcher: a.watcher, Secrets: a.secrets}
	if inputsFile != "" {
		inputs, err := readInputs(inputsFile)
		if err != nil {
			return nil, &Error{Kind: BadSetup, Err: err}
		}
		return a.planEach(append(inputs.setTasks(a.cfg), a.cfg.Tasks...), names, func(task config.Task) (*state.Plan, error) {
			return previewer.PreviewWith(ctx, a.cfg, task, inputs.For(task), inputs.outputs)
		})
	}
	if err := a.awaitConsul(ctx); err != nil {
		return nil, err
	}
	if previewer.Store, err = a.scratchStore(ctx, terraform); err != nil {
		return nil, err
	}
	definitions, err := a.allTasks(ctx, previewer)
	if err != nil {
		return nil, err
	}
	var tasks []config.Task
	broken := map[string]*failure.Error{}
	for _, d := range definitions {
		tasks, broken[d.Task.Name] = append(tasks, d.Task), d.Broken
	}
	return a.planEach(tasks, names, func(task config.Task) (*state.Plan, error) {
		if err := broken[task.Name]; err != nil {
			return nil, err
		}
		if task.RenamedFrom != "" {
			if err := previewer.Store.Rename(ctx, task.RenamedFrom, task.Name); err != nil {
				return nil, err
			}
		}
		return previewer.Preview(ctx, a.cfg, task, controller.PreviewOptions{})
	})
}

func (a *App) planEach(all []config.Task, names []string, preview func(config.Task) (*state.Plan, error)) ([]controller.Report, error) {
	tasks, err := selectTasks(all, names)
	if err != nil {
		return nil, err
	}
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
			reports[i] = a.plan(task, preview)
			return nil
		})
	}
	return reports, planning.Wait()
}

// selectTasks returns the named tasks or sets, or all if none is named, in the order of the files.
func selectTasks(all []config.Task, names []string) ([]config.Task, error) {
	if len(names) == 0 {
		return all, nil
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(t config.Task) bool { return t.Name == name || t.Set == name && name != "" }) {
			return nil, &Error{Kind: NoSuchTask, Err: fmt.Errorf("there is no task %q", name)}
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(t config.Task) bool {
		return !slices.Contains(names, t.Name) && (t.Set == "" || !slices.Contains(names, t.Set))
	}), nil
}

func (a *App) plan(task config.Task, preview func(config.Task) (*state.Plan, error)) controller.Report {
	a.log.Info("planning", "task", task.Name)
	start := time.Now()
	plan, err := preview(task)
	attempt := state.Attempt{Start: start, End: time.Now(), Error: a.redactor.Error(failure.From(err, failure.HostError))}

	report := controller.NewReport(task.Name)
	report.Attempts = append(report.Attempts, attempt)
	report.Seconds = attempt.End.Sub(start).Seconds()
	if err != nil {
		report.Fail(attempt.Error)
		return report
	}
	report.Result, report.Plan, report.Counts = state.Succeeded, plan, plan.Counts
	report.Changes, report.Instances = append(report.Changes, plan.Changes...), plan.Instances
	return report
}
