package main

import (
	"context"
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
	return withAuditedClient(flags, command{
		synopsis: "Keep tasks from running",
		help: "Pauses every task, or those with some labels, on every member and in -once. A run that has begun is finished. " +
			"The pause is kept in Consul, so it outlives a restart. It replaces no other.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		labels, err := config.ParseLabels(*pairs)
		switch {
		case err != nil:
			return exitWith(exitBadFlag, err)
		case *reason == "":
			return missingFlag("-reason is required")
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
			term.printf("%s still finishing: %s\n", pluralIs(len(reply.Finishing), "run"), strings.Join(reply.Finishing, ", "))
		}
		return nil
	})
}

func describeScope(p state.Pause) string {
	if len(p.Labels) == 0 {
		return "all tasks"
	}
	return "tasks with " + formatLabels(p.Labels)
}

func printPauses(term *terminal, pauses []state.Pause) {
	for _, p := range pauses {
		tasks, until := describeScope(p), ""
		if !p.Until.IsZero() {
			until = ", and resume " + relativeTime(p.Until)
		}
		term.printf("%s were paused %s by %s%s: %s (pause %s)\n", strings.ToUpper(tasks[:1])+tasks[1:], relativeTime(p.Since), p.By, until, p.Reason, p.ID)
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
		term.printf("%s frozen: %s\n", pluralIs(frozen[reason], "task"), reason)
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
