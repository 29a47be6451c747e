package main

import (
	"context"
	"flag"
	"slices"

	"github.com/lockstep-sync/lockstep/api"
)

func overrideFlag(flags *flag.FlagSet) *bool {
	return flags.Bool("override", false, "Go ahead past every freeze and pause on the task. After a question, only past those that it has named.")
}

// namingOverrides has an action say what -override would pass, and pass nothing that comes while the question is open.
func (a actor) namingOverrides(act action) action {
	if !a.has("override") || !a.asks() {
		return act
	}
	propose := act.propose
	act.propose = func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
		status, err := client.Status(ctx, name)
		if err != nil {
			return proposal{}, err
		}
		defer printOverrides(term, status) // next to the question
		return propose(ctx, client.OverridingOnly(causesOf(status)), term, name)
	}
	return act
}

func printOverrides(term *terminal, tasks ...api.TaskStatus) {
	for _, task := range tasks {
		if len(causesOf(task)) > 0 {
			term.printf("This overrides all that holds task %q: %s\n", task.TaskName, task.Gate.Reason)
		}
	}
}

// causesOf returns the IDs of the freezes and pauses on some tasks.
func causesOf(tasks ...api.TaskStatus) (ids []string) {
	for _, task := range tasks {
		if task.Gate == nil {
			continue
		}
		for _, cause := range task.Gate.Causes {
			ids = append(ids, cause.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
