package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
)

func taskRunCommand(term *terminal, flags *flag.FlagSet) command {
	jsonFlag(flags)
	override := overrideFlag(flags)
	return newActor(term, flags).command(command{
		synopsis: "Run a task now",
		help:     "Runs a task now, even if nothing has changed, and waits for the result. Guards still apply.",
	}, action{
		verb:  "run",
		skips: skipDisabled,
		propose: func(ctx context.Context, client *api.Client, _ *terminal, name string) (proposal, error) {
			return proposal{do: func(term *terminal) error {
				run, err := client.Run(ctx, name, *override)
				switch {
				case err != nil:
					return err
				case !term.owesJSON:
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
