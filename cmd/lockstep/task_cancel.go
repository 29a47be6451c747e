package main

import (
	"cmp"
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
)

func taskCancelCommand(term *terminal, flags *flag.FlagSet) command {
	given := flags.String("run", "", "Act only if the run in progress has this `ID`.")
	a := newActor(term, flags)
	return a.command(command{
		synopsis: "Interrupt a task's run",
		help: "Interrupts the run in progress, and does not wait for its end. What it has finished is kept. " +
			"The task runs again on a change, or at retry.max.",
	}, action{
		verb:  "interrupt",
		skips: func(task api.TaskStatus) string { return skipIf(task.CurrentRun == "", noRun) },
		propose: func(ctx context.Context, client *api.Client, _ *terminal, name string) (proposal, error) {
			run := *given
			if a.isMany() && run == "" { // a run that begins while the question is open is not meant
				status, err := client.Status(ctx, name)
				if run = status.CurrentRun; run == "" {
					return proposal{}, cmp.Or[error](err, nothingToDo(noRun))
				}
			}
			return proposal{do: func(term *terminal) error {
				return term.printUnless(client.Cancel(ctx, name, run), "The run of task %q is being interrupted.\n", name)
			}}, nil
		},
	})
}

const noRun = "it has no run in progress"
