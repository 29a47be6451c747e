package daemon

import (
	"context"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/wait"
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
	ofSets, err := controller.TasksOfSets(ctx, a.cfg, a.sharedStore())
	if err != nil {
		return nil, err
	}
	cfg := *a.cfg
	cfg.Tasks = slices.AppendSeq(slices.Clone(cfg.Tasks), maps.Values(ofSets))
	c, err := a.scratchController(ctx, &cfg, terraform, records)
	if err != nil {
		return nil, err
	}
	return wait.Map(names, controller.Parallelism(a.cfg), func(name string) ListedState {
		task, origin := a.cfg.Former(config.Task{RenamedFrom: name}), ""
		switch status, err := c.Task(name); {
		case err != nil: // nothing keeps it in step
		case status.Origin == controller.FromAPI:
			origin = "api"
		case status.Task.Set != "":
			task, origin = status.Task, "set"
		default:
			task, origin = status.Task, "file"
		}
		count, err := terraform.Resources(ctx, task)
		listed := ListedState{Name: name, Task: origin, Resources: count}
		if err != nil {
			listed.Error = a.redactor.String(err.Error())
		}
		return listed
	}), nil
}
