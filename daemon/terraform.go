package daemon

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// TerraformCommand is an operator's own command, for a task's folder.
type TerraformCommand struct {
	Task           string
	Args           []string // at least one
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Locked         func() // is called when the wait for the task's lock is over
}

// Terraform runs a command under its task's lock, and returns its exit code. If
// ctx ends the command is interrupted. It is never killed, since a person is there to do that.
func (a *App) Terraform(ctx context.Context, command TerraformCommand) (exitCode int, err error) {
	locked, c, release, err := a.lockForPerson(ctx, command.Task, "lockstep terraform "+command.Args[0])
	if err != nil {
		return 0, err
	}
	defer release()
	command.Locked()
	c.Args, c.Stdin, c.Stdout, c.Stderr = command.Args, command.Stdin, command.Stdout, command.Stderr
	return locked.Exec(ctx, c)
}

// StateHistory lists the states that this host has kept of a task.
func (a *App) StateHistory(ctx context.Context, name string) ([]driver.KeptState, error) {
	task, err := a.findTask(ctx, name)
	if err != nil {
		return nil, err
	}
	return driver.History(a.cfg, task), nil
}

// Rollback puts one of those back, as in driver.Rollback.
func (a *App) Rollback(ctx context.Context, name, lineage string, serial uint64, confirm func(leaving, returning []string) (bool, error)) (written uint64, err error) {
	locked, c, release, err := a.lockForPerson(ctx, name, "lockstep state rollback")
	if err != nil {
		return 0, err
	}
	defer release()
	return locked.Rollback(ctx, driver.Rollback{Command: c, Serial: serial, Lineage: lineage, Confirm: confirm})
}

// Settle answers the question about a task's creates in doubt, as in driver.Workspace.Settle.
func (a *App) Settle(ctx context.Context, name string, confirm func(question *failure.Error) (bool, error)) error {
	locked, c, release, err := a.lockForPerson(ctx, name, "lockstep state settle")
	if err != nil {
		return err
	}
	defer release()
	return locked.Settle(ctx, c, confirm)
}

func (a *App) findTask(ctx context.Context, name string) (config.Task, error) {
	if i := slices.IndexFunc(a.cfg.Tasks, func(t config.Task) bool { return t.Name == name }); i >= 0 {
		return a.cfg.Tasks[i], nil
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

// lockForPerson takes a task's lock, and returns what any command needs to work in its folder.
func (a *App) lockForPerson(ctx context.Context, name, operation string) (_ *driver.Workspace, c driver.Command, release func(), err error) {
	task, err := a.findTask(ctx, name)
	if err != nil {
		return nil, c, nil, err
	}
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return nil, c, nil, err
	}
	inFiles, err := a.scratchController(ctx, a.cfg, terraform, emptyStore())
	if err != nil {
		return nil, c, nil, err
	}
	c.Dependencies = inFiles.Dependencies(task)
	c.Snapshot = func() (snapshot.Snapshot, error) {
		reading, err := a.watcher.Once(ctx, task, &snapshot.Summary{})
		if err != nil {
			return snapshot.Snapshot{}, err
		}
		return reading.Snapshot()
	}

	providers, use, err := a.secrets.Resolve(ctx, a.cfg.ProvidersOf(task))
	if err != nil {
		return nil, c, nil, err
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
		return nil, c, nil, err
	}
	if waited.Load() { // a lease may be near its end by now; if no other can be had, it must do
		if newer, newerUse, err := a.secrets.Resolve(ctx, a.cfg.ProvidersOf(task)); err == nil {
			use.Release()
			providers, use = newer, newerUse
		}
	}
	c.Providers = providers
	return locked, c, func() {
		locked.Close()
		use.Release()
	}, nil
}
