package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
)

func taskRunCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON, override := jsonFlag(flags), overrideFlag(flags)
	return acting(flags, command{
		synopsis: "Run a task now",
		help:     "Runs a task now, even if nothing has changed, and waits for the result. Guards still apply.",
		args:     "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		run, err := client.Run(ctx, args[0], *override)
		switch {
		case err != nil:
			return err
		case !*asJSON:
			return printRun(term, run)
		}
		if err := term.printJSON(run); err != nil || run.Error == nil {
			return err
		}
		return exitWith(exitFailed, nil)
	})
}
