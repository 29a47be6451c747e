package main

import (
	"context"
	"flag"
	"sync/atomic"

	"github.com/lockstep-sync/lockstep/daemon"
)

func terraformCommand(term *terminal, flags *flag.FlagSet) command {
	return withApp(term, flags, command{
		synopsis: "Run Terraform in a task's folder, under its lock",
		help: "Runs Terraform with the given arguments in a task's folder and workspace, with the task's environment, " +
			"and holds the task's lock meanwhile. It works beside a running daemon, and exits as Terraform does.\n\n" +
			"lockstep terraform -config-file lockstep.hcl web state list",
		args:     "TASK ARGS...",
		verbatim: true,
	}, func(ctx context.Context, a *daemon.App, args []string) error {
		var locked atomic.Bool
		code, err := a.Terraform(interruptOnSignals(ctx, locked.Load), daemon.TerraformCommand{
			Task: args[0], Args: args[1:], Stdin: term.stdin, Stdout: term.stdout, Stderr: term.stderr,
			Locked: func() { locked.Store(true) },
		})
		if err != nil || code == 0 {
			return err
		}
		return exitWith(code, nil)
	})
}
