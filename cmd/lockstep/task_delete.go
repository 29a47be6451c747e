package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/wait"
)

func taskDeleteCommand(term *terminal, flags *flag.FlagSet) command {
	destroy := flags.Bool("destroy", false, "Destroy the task's infrastructure first, and remove its state and folder.")
	a := newActor(term, flags).withOverrideFlag()
	return a.commandWith(command{
		synopsis: "Delete a task",
		help: "Deletes a task once it is not running. Its state and infrastructure stay, unless -destroy is given. " +
			"If a destroy fails, the task and its state stay. Of many tasks, each goes after those that depend on it.",
	}, func(ctx context.Context, client *api.Client) error {
		if *destroy {
			return a.carryOut(ctx, client, action{verb: "destroy all this, with no undo, and delete", dependentsFirst: true, propose: proposeDestroy})
		}
		return a.carryOut(ctx, client, action{verb: "delete, but not destroy,", dependentsFirst: true, propose: proposeDeletion})
	})
}

func proposeDeletion(ctx context.Context, client *api.Client, _ *terminal, name string) (proposal, error) {
	_, err := client.Task(ctx, name)
	return proposal{
		question: fmt.Sprintf("Do you want to delete task %q? Its state and infrastructure stay as they are.", name),
		do: func(term *terminal) error {
			if err := client.Delete(ctx, name); err != nil {
				return err
			}
			if awaitDeletion(ctx, client, name) {
				term.printf("Task %q is deleted.\n", name)
			} else {
				term.printf("Task %q is marked for deletion, and is gone once it is not running.\n", name)
			}
			return nil
		},
	}, err
}

func proposeDestroy(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
	inspection, err := client.PlanDestroy(ctx, name)
	printPlan(term, inspection)
	return proposal{
		question: fmt.Sprintf("Do you want to destroy all this, and delete task %q with its state? There is no undo.", name),
		do: func(term *terminal) error {
			run, err := client.Destroy(ctx, name, inspection.PlanID)
			if err != nil {
				return err
			}
			if err := printRun(term, run); err != nil {
				return err
			}
			awaitDeletion(ctx, client, name)
			term.printf("Task %q is deleted, with its state and its folder.\n", name)
			return nil
		},
	}, err
}

// awaitDeletion reports whether a task has left the status, as it soon does unless it has a run to finish.
func awaitDeletion(ctx context.Context, client *api.Client, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		statuses, err := client.Statuses(ctx)
		status, isThere := statuses[name]
		if err != nil || !isThere || status.CurrentRun != "" || !wait.Sleep(ctx, 100*time.Millisecond) {
			return err == nil && !isThere
		}
	}
}
