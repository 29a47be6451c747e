package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
)

func taskCancelCommand(term *terminal, flags *flag.FlagSet) command {
	return acting(flags, command{
		synopsis: "Interrupt a task's run",
		help: "Interrupts the run in progress, and does not wait for its end. What it has finished is kept. " +
			"The task runs again on a change, or at retry.max.",
		args: "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		return term.done(client.Cancel(ctx, args[0]), "The run of task %q is being interrupted.\n", args[0])
	})
}
