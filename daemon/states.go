package daemon

import (
	"context"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state/store"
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
	records, err := a.scratchStore(ctx, terraform)
	if err != nil {
		return nil, err
	}
	states, _, err := a.listStates(ctx, terraform, records)
	return states, err
}

// listStates also returns every task by name, with a stand-in for each state that has none.
func (a *App) listStates(ctx context.Context, terraform *driver.Driver, records *store.Store) ([]ListedState, map[string]config.Task, error) {
	names, err := terraform.StateNames(ctx)
	if err != nil {
		return nil, nil, err
	}
	ofSets, err := controller.TasksOfSets(ctx, a.cfg, a.sharedStore())
	if err != nil {
		return nil, nil, err
	}
	cfg := *a.cfg
	cfg.Tasks = slices.AppendSeq(slices.Clone(cfg.Tasks), maps.Values(ofSets))
	c, err := a.scratchController(ctx, &cfg, terraform, records)
	if err != nil {
		return nil, nil, err
	}
	tasks, origins := map[string]config.Task{}, map[string]string{}
	for _, name := range names {
		tasks[name] = a.cfg.PlaceholderTask(name)
	}
	for _, status := range c.Tasks() {
		tasks[status.Task.Name], origins[status.Task.Name] = status.Task, originOf(status)
	}
	return wait.Map(names, controller.Parallelism(a.cfg), func(name string) ListedState {
		count, err := terraform.Resources(ctx, tasks[name])
		listed := ListedState{Name: name, Task: origins[name], Resources: count}
		if err != nil {
			listed.Resources, listed.Error = 0, a.redactor.String(err.Error())
		}
		return listed
	}), tasks, nil
}

func originOf(status controller.Status) string {
	switch {
	case status.Origin == controller.FromAPI:
		return "api"
	case status.Task.Set != "":
		return "set"
	}
	return "file"
}

// StateHistory lists the states that this host has kept of a task.
func (a *App) StateHistory(ctx context.Context, name string) ([]driver.KeptState, error) {
	task, err := a.findTask(ctx, name)
	if err != nil {
		return nil, err
	}
	return driver.History(a.cfg, task), nil
}

// Rollback puts one of a task's kept states back, as in driver.Rollback.
func (a *App) Rollback(ctx context.Context, name, lineage string, serial uint64, confirm func(leaving, returning []string) (bool, error)) (written uint64, err error) {
	locked, err := a.lockTask(ctx, name, "lockstep state rollback")
	if err != nil {
		return 0, err
	}
	defer locked.unlock()
	return locked.workspace.Rollback(ctx, driver.Rollback{Command: locked.command, Serial: serial, Lineage: lineage, Confirm: confirm})
}

// Settle answers the question about a task's creates in doubt, as in driver.Workspace.Settle.
func (a *App) Settle(ctx context.Context, name string, confirm func(question *failure.Error) (bool, error)) error {
	locked, err := a.lockTask(ctx, name, "lockstep state settle")
	if err != nil {
		return err
	}
	defer locked.unlock()
	return locked.workspace.Settle(ctx, locked.command, confirm)
}
