package main

import (
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

func taskRollbackCommand(term *terminal, flags *flag.FlagSet) command {
	a := newActor(term, flags).withOverrideFlag()
	rollBack := action{
		verb: "roll back",
		propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
			kept, err := client.KeptVersions(ctx, name)
			if err != nil {
				return proposal{}, err
			}
			if kept.Previous == nil {
				return proposal{}, nothingToDo(fmt.Sprintf("task %q %s", name, kept.WhyNoRollback()))
			}
			inspection, err := client.PlanRollback(ctx, name)
			if err != nil {
				return proposal{}, err
			}
			printMove(term, kept, inspection)
			return proposal{
				question: fmt.Sprintf("Do you want task %q to return to these versions?", name),
				do: awaitingRun(func() (state.Run, error) {
					return client.RollBack(ctx, name, api.Move{Shown: inspection.Versions.ID})
				}),
			}, nil
		},
	}
	return a.commandWith(command{
		synopsis: "Return a task to its previous module and providers",
		help: "Shows the plan with the versions that the task had before, and today's instances. It asks, and then runs the task with just those. " +
			"Guards still apply. A local module's files are not rolled back. Of many tasks, it takes only those of an unfinished rollout, if there are any.",
	}, func(ctx context.Context, client *api.Client) error {
		if !a.isMany() {
			return a.carryOut(ctx, client, rollBack)
		}
		tasks, err := a.list(ctx, client)
		if err != nil {
			return err
		}
		kept, err := readKeptVersions(ctx, client, tasks)
		if err != nil {
			return err
		}
		isOnTrial := func(task api.TaskStatus) bool { return kept[task.TaskName].OnTrial() }
		if slices.ContainsFunc(tasks, isOnTrial) { // or else the others would go back from versions that are not at fault
			rollBack.skips = func(task api.TaskStatus) string {
				return skipIf(!isOnTrial(task), "it does not have the unfinished rollout's versions")
			}
		}
		return a.carryOutOnMany(ctx, client, rollBack, tasks)
	})
}

// readKeptVersions returns each task's, by its name.
func readKeptVersions(ctx context.Context, client *api.Client, tasks []api.TaskStatus) (map[string]state.KeptVersions, error) {
	type answer struct {
		kept state.KeptVersions
		err  error
	}
	answers := wait.Map(tasks, maxOpenRequests, func(task api.TaskStatus) (a answer) {
		a.kept, a.err = client.KeptVersions(ctx, task.TaskName)
		return a
	})
	all := map[string]state.KeptVersions{}
	for i, a := range answers {
		if a.err != nil {
			return nil, fmt.Errorf("reading the versions of task %q: %w", tasks[i].TaskName, a.err)
		}
		all[tasks[i].TaskName] = a.kept
	}
	return all, nil
}
