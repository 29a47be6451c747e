package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
)

func taskEnableCommand(term *terminal, flags *flag.FlagSet) command {
	return newActor(term, flags).command(command{
		synopsis: "Enable a task and run it",
		help:     "Shows the task's plan, asks if there are changes, and then enables the task and runs it.",
	}, action{
		verb:  "enable and run",
		skips: func(task api.TaskStatus) string { return skipIf(task.Enabled, "it is enabled already") },
		propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
			inspection, err := client.PlanEnable(ctx, name)
			printPlan(term, inspection)
			enable := proposal{do: func(term *terminal) error {
				return term.printUnless(client.SetEnabled(ctx, name, true), "Task %q enabled.\n", name)
			}}
			if inspection == nil || inspection.ChangesPresent {
				enable.question = fmt.Sprintf("Do you want to enable task %q and make these changes?", name)
			}
			return enable, err
		},
	})
}

func taskDisableCommand(term *terminal, flags *flag.FlagSet) command {
	return newActor(term, flags).command(command{
		synopsis: "Stop a task from running",
		help:     "Disables a task, also across restarts. A run in progress is finished first.",
	}, action{
		verb:  "disable",
		skips: skipDisabled,
		propose: func(ctx context.Context, client *api.Client, _ *terminal, name string) (proposal, error) {
			return proposal{do: func(term *terminal) error {
				return term.printUnless(client.SetEnabled(ctx, name, false), "Task %q disabled.\n", name)
			}}, nil
		},
	})
}
