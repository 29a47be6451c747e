package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
)

func taskEnableCommand(term *terminal, flags *flag.FlagSet) command {
	ask := consent(term, flags)
	return acting(flags, command{
		synopsis: "Enable a task and run it",
		help:     "Shows the task's plan, asks if there are changes, and then enables the task and runs it.",
		args:     "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		name := args[0]
		inspection, err := client.SetEnabled(ctx, name, true, true)
		if err != nil {
			return err
		}
		printPlan(term, inspection)
		enable := func() error {
			_, err := client.SetEnabled(ctx, name, true, false)
			return term.done(err, "Task %q enabled.\n", name)
		}
		if inspection != nil && !inspection.ChangesPresent {
			return enable()
		}
		return ask(fmt.Sprintf("Do you want to enable task %q and make these changes?", name), enable)
	})
}

func taskDisableCommand(term *terminal, flags *flag.FlagSet) command {
	flags.Bool("auto-approve", false, "Has no effect: disabling never asks.")
	return acting(flags, command{
		synopsis: "Stop a task from running",
		help:     "Disables a task, also across restarts. A run in progress is finished first.",
		args:     "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		_, err := client.SetEnabled(ctx, args[0], false, false)
		return term.done(err, "Task %q disabled.\n", args[0])
	})
}
