package daemon

import (
	"cmp"
	"context"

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
	tasks, origins, err := a.tasksWithOrigins(ctx)
	if err != nil {
		return nil, err
	}
	states := make([]ListedState, len(names))
	var reading errgroup.Group
	reading.SetLimit(controller.Parallelism(a.cfg))
	for i, name := range names {
		task, defined := tasks[name]
		if !defined {
			task = a.cfg.Former(config.Task{RenamedFrom: name})
		}
		reading.Go(func() error {
			count, err := terraform.Resources(ctx, task)
			states[i] = ListedState{Name: name, Task: origins[name], Resources: count}
			if err != nil {
				states[i].Error = a.redactor.String(err.Error())
			}
			return nil
		})
	}
	return states, reading.Wait()
}

// tasksWithOrigins has the tasks in the files, and says where each comes from, with those of the API.
func (a *App) tasksWithOrigins(ctx context.Context) (tasks map[string]config.Task, origins map[string]string, err error) {
	all, err := a.allTasks(ctx, nil)
	if err != nil {
		return nil, nil, err
	}
	tasks, origins = map[string]config.Task{}, map[string]string{}
	for _, task := range all {
		tasks[task.Name], origins[task.Name] = task, "file"
		if task.Set != "" {
			origins[task.Name] = "set"
		}
	}
	store, err := a.peekAtStore()
	if err != nil || store == nil {
		return tasks, origins, err
	}
	overrides, err := store.Overrides(ctx)
	for name, o := range overrides {
		switch {
		case o.BlockDigest != tasks[name].BlockDigest: // it has lapsed
		case o.Deleted:
			delete(origins, name)
		case o.Task != nil || o.Damage != "": // as a sealed one has here
			origins[name] = cmp.Or(origins[name], "api")
		}
	}
	return tasks, origins, err
}
