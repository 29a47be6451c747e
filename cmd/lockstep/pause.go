package main

import (
	"context"
	"errors"
	"flag"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func pauseCommand(term *terminal, flags *flag.FlagSet) command {
	pairs := repeatedFlag(flags, "label", "Pause only the tasks with this label, as `NAME=VALUE`. May be repeated.")
	length := flags.Duration("for", 0, "Resume after this `DURATION`, such as 2h.")
	reason := flags.String("reason", "", "The `TEXT` that tells others why. Required.")
	return acting(flags, command{
		synopsis: "Keep tasks from running",
		help: "Pauses every task, or those with some labels, on every member and in -once. A run that has begun is finished. " +
			"The pause is kept in Consul, so it outlives a restart. It replaces no other.",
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
		reply, err := client.Pause(ctx, request)
		if err != nil {
			return err
		}
		term.printf("Paused %s, %s.\n", plural(len(reply.Paused), "task"), until)
		if reply.Pause != nil {
			term.printf("To end just this pause: lockstep resume %s\n", reply.Pause.ID)
		}
		if len(reply.Finishing) > 0 {
			term.printf("%s still finishing: %s\n", withVerb(len(reply.Finishing), "run"), strings.Join(reply.Finishing, ", "))
		}
		return nil
	})
}

// withVerb gives "1 run is" or "2 runs are".
func withVerb(n int, noun string) string {
	if n == 1 {
		return plural(n, noun) + " is"
	}
	return plural(n, noun) + " are"
}

func resumeCommand(term *terminal, flags *flag.FlagSet) command {
	pairs := repeatedFlag(flags, "label", "End only the pauses with just this label, as `NAME=VALUE`. May be repeated.")
	return acting(flags, command{
		synopsis: "End a pause",
		help:     "Ends the pause with an ID, those with some labels, or else every pause. It says whose they were, and what still holds. A disabled task stays disabled.",
		args:     "[ID]",
	}, func(ctx context.Context, client *api.Client, args []string) (err error) {
		var ended []state.Pause
		switch {
		case len(args) == 0:
			ended, err = client.Resume(ctx, *pairs)
		case len(*pairs) > 0:
			return exitWith(exitBadFlag, errors.New("give an ID or -label, and not both"))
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
			term.printf("Ended the pause %s of %s, by %s: %s\n", p.ID, coverOf(p), p.By, p.Reason)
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

func coverOf(p state.Pause) string {
	if len(p.Labels) == 0 {
		return "all tasks"
	}
	return "tasks with " + spellLabels(p.Labels)
}

func printPauses(term *terminal, pauses []state.Pause) {
	for _, p := range pauses {
		tasks, until := coverOf(p), ""
		if !p.Until.IsZero() {
			until = ", and resume " + relative(p.Until)
		}
		term.printf("%s were paused %s by %s%s: %s (pause %s)\n", strings.ToUpper(tasks[:1])+tasks[1:], relative(p.Since), p.By, until, p.Reason, p.ID)
	}
}

func printFreezes(term *terminal, tasks map[string]api.TaskStatus) {
	frozen := map[string]int{}
	for _, task := range tasks {
		if task.Gate == nil {
			continue
		}
		for _, cause := range task.Gate.Causes {
			if cause.Code == failure.Frozen {
				frozen[withAllowed(cause.Reason, cause.Allows)]++
			}
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(frozen)) {
		term.printf("%s frozen: %s\n", withVerb(frozen[reason], "task"), reason)
	}
}

func describeGate(gate *controller.Gate) string {
	if gate == nil {
		return ""
	}
	return withAllowed(gate.Reason, gate.Allows)
}

func withAllowed(reason string, allows []string) string {
	if len(allows) == 0 {
		return reason
	}
	return reason + "; it allows " + strings.Join(allows, " and ")
}
