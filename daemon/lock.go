package daemon

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

func (a *App) findTask(ctx context.Context, name string) (config.Task, error) {
	if task, found := a.cfg.Task(name); found {
		return task, nil
	}
	if ofSets, _ := controller.TasksOfSets(ctx, a.cfg, a.sharedStore()); ofSets[name].Name != "" { // or else its folder may do
		return ofSets[name], nil
	}
	task, found := driver.TaskOnDisk(a.cfg, name) // it may have been made through the API
	if !found {
		return task, &Error{Kind: NoSuchTask, Err: fmt.Errorf("there is no task %q in the configuration or in %s", name, a.cfg.WorkingDir)}
	}
	return task, nil
}

// lockedTask is a task's folder under its lock, for an operator's command.
type lockedTask struct {
	workspace      *driver.Workspace
	command        driver.Command // has what any command needs to work there
	releaseSecrets func()
}

func (l lockedTask) unlock() {
	l.workspace.Close()
	l.releaseSecrets()
}

// lockTask waits for a task's lock. operation tells others who holds it.
func (a *App) lockTask(ctx context.Context, name, operation string) (lockedTask, error) {
	task, err := a.findTask(ctx, name)
	if err != nil {
		return lockedTask{}, err
	}
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return lockedTask{}, err
	}
	inFiles, err := a.scratchController(ctx, a.cfg, terraform, emptyStore())
	if err != nil {
		return lockedTask{}, err
	}
	c := driver.Command{Dependencies: inFiles.Dependencies(task)}
	c.Snapshot = func() (snapshot.Snapshot, error) {
		reading, err := a.watcher.Once(ctx, task, &snapshot.Summary{})
		if err != nil {
			return snapshot.Snapshot{}, err
		}
		return reading.Snapshot()
	}

	providers, use, err := a.secrets.Resolve(ctx, a.cfg.ProvidersOf(task))
	if err != nil {
		return lockedTask{}, err
	}
	var waited atomic.Bool
	locked, err := terraform.Lock(ctx, task, driver.LockOptions{
		RunID: uuid.NewString(), Operation: operation, Abort: context.WithoutCancel(ctx),
		Waiting: func(why *failure.Error) {
			waited.Store(true)
			a.log.Info("waiting for the lock", "code", why.Code, "reason", why.Message)
		},
	})
	if err != nil {
		use.Release()
		return lockedTask{}, err
	}
	if waited.Load() { // a lease may be near its end by now; if no other can be had, it must do
		if newer, newerUse, err := a.secrets.Resolve(ctx, a.cfg.ProvidersOf(task)); err == nil {
			use.Release()
			providers, use = newer, newerUse
		}
	}
	c.Providers = providers
	return lockedTask{workspace: locked, command: c, releaseSecrets: use.Release}, nil
}
