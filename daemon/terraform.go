package daemon

import (
	"context"
	"io"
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
	locked, err := a.lockTask(ctx, command.Task, "lockstep terraform "+command.Args[0])
	if err != nil {
		return 0, err
	}
	defer locked.unlock()
	command.Locked()
	c := locked.command
	c.Args, c.Stdin, c.Stdout, c.Stderr = command.Args, command.Stdin, command.Stdout, command.Stderr
	return locked.workspace.Exec(ctx, c)
}
