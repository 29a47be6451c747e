package daemon

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
)

// ListedState is one state in the backend.
type ListedState struct {
	Name string `json:"name"`
	// Task says what keeps it in step: file, set or api. It is empty if nothing does.
	Task      string `json:"task"`
	Resources int    `json:"resources"`
	Error     string `json:"error,omitempty"` // why those could not be counted
}

// States lists every state in the backend. It takes no lock, and works beside a daemon.
func (a *App) States(ctx context.Context) ([]ListedState, error) {
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, err
	}
	names, err := terraform.StateNames(ctx)
	if err != nil {
		return nil, err
	}
	records, err := a.scratchStore(ctx, terraform)
	if err != nil {
		return nil, err
	}
	tasks, err := a.allTasks(ctx, controller.Previewer{Store: records})
	if err != nil {
		return nil, err
	}
	states := make([]ListedState, len(names))
	var reading errgroup.Group
	reading.SetLimit(controller.Parallelism(a.cfg))
	for i, name := range names {
		task, origin := a.cfg.Former(config.Task{RenamedFrom: name}), ""
		if j := slices.IndexFunc(tasks, func(d controller.Definition) bool { return d.Task.Name == name }); j >= 0 {
			if origin = originOf(tasks[j]); tasks[j].Broken == nil {
				task = tasks[j].Task
			}
		}
		reading.Go(func() error {
			count, err := terraform.Resources(ctx, task)
			states[i] = ListedState{Name: name, Task: origin, Resources: count}
			if err != nil {
				states[i].Error = a.redactor.String(err.Error())
			}
			return nil
		})
	}
	return states, reading.Wait()
}

func originOf(d controller.Definition) string {
	switch {
	case d.Task.Set != "":
		return "set"
	case d.InFile:
		return "file"
	}
	return "api"
}
