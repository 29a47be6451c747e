package app

import (
	"context"
	"fmt"
	"io"

	"github.com/google/uuid"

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
	task, found := a.configuredTask(command.Task)
	if !found {
		task, found = driver.TaskOnDisk(a.cfg, command.Task) // it may have been made through the API
	}
	if !found {
		return 0, &Error{Kind: NoSuchTask, Err: fmt.Errorf("there is no task %q in the configuration or in %s", command.Task, a.cfg.WorkingDir)}
	}
	terraform, err := a.openDriver(ctx, driver.Options{})
	if err != nil {
		return 0, err
	}
	providers, err := a.secrets.Resolve(ctx, a.cfg.ProvidersOf(task))
	if err != nil {
		return 0, err
	}

	locked, err := terraform.Lock(ctx, task, driver.LockOptions{
		RunID: uuid.NewString(), Operation: "lockstep terraform " + command.Args[0], Abort: context.WithoutCancel(ctx),
		Waiting: func(why *failure.Error) { a.log.Info("waiting for the lock", "code", why.Code, "reason", why.Message) },
	})
	if err != nil {
		return 0, err
	}
	defer locked.Unlock()
	command.Locked()

	return locked.Exec(ctx, driver.Command{
		Args: command.Args, Providers: providers, Stdin: command.Stdin, Stdout: command.Stdout, Stderr: command.Stderr,
		Snapshot: func() (snapshot.Snapshot, error) {
			reading, err := a.watcher.Once(ctx, task, &snapshot.Summary{})
			if err != nil {
				return snapshot.Snapshot{}, err
			}
			return reading.Snapshot()
		},
	})
}
