package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/state"
)

func resumeCommand(term *terminal, flags *flag.FlagSet) command {
	pairs := repeatedFlag(flags, "label", "End only the pauses with just this label, as `NAME=VALUE`. May be repeated.")
	return withAuditedClient(flags, command{
		synopsis: "End a pause",
		help:     "Ends the pause with an ID, those with some labels, or else every pause. It says whose they were, and what still holds. A disabled task stays disabled.",
		args:     "[ID]",
	}, func(ctx context.Context, client *api.Client, args []string) (err error) {
		var ended []state.Pause
		switch {
		case len(args) == 0:
			ended, err = client.Resume(ctx, *pairs)
		case len(*pairs) > 0:
			return badFlag("give an ID or -label, and not both")
		default:
			ended, err = client.ResumeOne(ctx, args[0])
		}
		switch {
		case err != nil:
			return err
		case len(ended) == 0:
			term.printf("There was no pause to end.\n")
		default:
			term.printf("Resumed.\n")
		}
		for _, p := range ended {
			term.printf("Ended the pause %s of %s, by %s: %s\n", p.ID, describeScope(p), p.By, p.Reason)
		}

		overall, err := client.Overall(ctx)
		if err != nil {
			return err
		}
		printPauses(term, overall.Pauses)
		tasks, err := client.Statuses(ctx, false)
		printFreezes(term, tasks)
		return err
	})
}
