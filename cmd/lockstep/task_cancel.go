package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
)

func taskCancelCommand(term *terminal, flags *flag.FlagSet) command {
	return newActor(term, flags).command(command{
		synopsis: "Interrupt a task's run",
		help: "Interrupts the run in progress, and does not wait for its end. What it has finished is kept. " +
			"The task runs again on a change, or at retry.max.",
	}, action{
		verb:  "interrupt",
		skips: func(task api.TaskStatus) string { return skipIf(task.CurrentRun == "", "it has no run in progress") },
		propose: func(ctx context.Context, client *api.Client, _ *terminal, name string) (proposal, error) {
			return proposal{do: func(term *terminal) error {
				return term.done(client.Cancel(ctx, name), "The run of task %q is being interrupted.\n", name)
			}}, nil
		},
	})
}
