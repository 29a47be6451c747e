package main

import (
	"context"
	"errors"
	"flag"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

func pauseCommand(term *terminal, flags *flag.FlagSet) command {
	pairs := repeatedFlag(flags, "label", "Pause only the tasks with this label, as `NAME=VALUE`. May be repeated.")
	length := flags.Duration("for", 0, "Resume after this `DURATION`, such as 2h.")
	reason := flags.String("reason", "", "The `TEXT` that tells others why. Required.")
	return acting(flags, command{
		synopsis: "Keep tasks from running",
		help: "Pauses every task, or those with some labels, on every member and in -once. A run that has begun is finished. " +
			"The pause is kept in Consul, so it outlives a restart.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		labels, err := config.ParseLabels(*pairs)
		switch {
		case err != nil:
			return exitWith(exitBadFlag, err)
		case *reason == "":
			return exitWith(exitMissingFlag, errors.New("-reason is required"))
		}
		request, until := api.PauseRequest{Reason: *reason, Labels: labels}, "until `lockstep resume`"
		if *length != 0 {
			request.For, until = length.String(), "for "+length.String()
		}
		tasks, err := client.Pause(ctx, request)
		return term.done(err, "Paused %s, %s.\n", plural(len(tasks), "task"), until)
	})
}

func resumeCommand(term *terminal, flags *flag.FlagSet) command {
	pairs := repeatedFlag(flags, "label", "End only the pause with this label, as `NAME=VALUE`. May be repeated.")
	return acting(flags, command{
		synopsis: "End a pause",
		help:     "Ends every pause, or the one with some labels. A disabled task stays disabled.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		if err := client.Resume(ctx, *pairs); err != nil {
			return err
		}
		term.printf("Resumed.\n")
		overall, err := client.Overall(ctx)
		printPauses(term, overall.Pauses)
		return err
	})
}

func printPauses(term *terminal, pauses []state.Pause) {
	for _, p := range pauses {
		tasks, until := "All tasks", ""
		if len(p.Labels) > 0 {
			tasks = "Tasks with " + spellLabels(p.Labels)
		}
		if !p.Until.IsZero() {
			until = ", and resume " + relative(p.Until)
		}
		term.printf("%s were paused %s by %s%s: %s\n", tasks, relative(p.Since), p.By, until, p.Reason)
	}
}

func overrideFlag(flags *flag.FlagSet) *bool {
	return flags.Bool("override", false, "Go ahead even though the task is frozen or paused.")
}
