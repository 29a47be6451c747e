package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
)

func taskRunCommand(term *terminal, flags *flag.FlagSet) command {
	jsonFlag(flags)
	a := newActor(term, flags).withOverrideFlag()
	return a.command(command{
		synopsis: "Run a task now",
		help:     "Runs a task now, even if nothing has changed, and waits for the result. Guards still apply. Before it asks about many, it shows each plan that destroys something.",
	}, action{
		verb:      "run",
		isUnasked: true,
		skips:     skipDisabled,
		propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
			if a.isMany() && a.asks() {
				printDestruction(ctx, client, term, name)
			}
			return proposal{do: func(term *terminal) error {
				run, err := client.Run(ctx, name)
				switch {
				case err != nil:
					return err
				case !term.jsonPending:
					return printRun(term, run)
				}
				if err := term.printJSON(run); err != nil || run.Error == nil {
					return err
				}
				return exitWith(exitFailed, nil)
			}}, nil
		},
	})
}

// printDestruction prints the plan of a task's next run, if that destroys or forgets anything.
func printDestruction(ctx context.Context, client *api.Client, term *terminal, name string) {
	switch inspection, err := client.PlanRun(ctx, name, api.Decision{}); {
	case err != nil:
		term.warnf("it is not known what this would destroy, since the plan failed: %v", err)
	case inspection.Counts.Destroy+inspection.Counts.Forget > 0:
		printPlan(term, inspection)
	}
}
