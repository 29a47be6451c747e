package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
)

func taskDeleteCommand(term *terminal, flags *flag.FlagSet) command {
	destroy := flags.Bool("destroy", false, "Destroy the task's infrastructure first, and remove its state and folder.")
	ask, override := consent(term, flags), overrideFlag(flags)
	return acting(flags, command{
		synopsis: "Delete a task",
		help: "Deletes a task once it is not running. Its state and infrastructure stay, unless -destroy is given. " +
			"If a destroy fails, the task and its state stay.",
		args: "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		name := args[0]
		if !*destroy {
			if _, err := client.Task(ctx, name); err != nil {
				return err
			}
			return ask(fmt.Sprintf("Do you want to delete task %q? Its state and infrastructure stay as they are.", name), func() error {
				return term.done(client.Delete(ctx, name), "Task %q is marked for deletion, and is gone once it is not running.\n", name)
			})
		}

		inspection, err := client.PlanDestroy(ctx, name)
		if err != nil {
			return err
		}
		printPlan(term, inspection)
		return ask(fmt.Sprintf("Do you want to destroy all this, and delete task %q with its state? There is no undo.", name), func() error {
			run, err := client.Destroy(ctx, name, inspection.PlanID, *override)
			if err != nil {
				return err
			}
			return term.done(printRun(term, run), "Task %q is deleted, with its state and its folder.\n", name)
		})
	})
}
