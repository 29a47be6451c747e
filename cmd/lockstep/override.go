package main

import (
	"context"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/sorted"
)

// withOverrideFlag adds -override, for a command that causes runs.
func (a *actor) withOverrideFlag() *actor {
	a.flags.BoolVar(&a.override, "override", false, "Go ahead past every freeze and pause on the task. After a question, only past those that it has named.")
	return a
}

// namingOverrides has an action say what -override would pass, and pass nothing that comes while the question is open.
func (a *actor) namingOverrides(act action) action {
	if !a.override || !a.asks() {
		return act
	}
	propose := act.propose
	act.propose = func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
		status, err := client.Status(ctx, name)
		if err != nil {
			return proposal{}, err
		}
		defer printOverrides(term, status) // next to the question
		return propose(ctx, client.OverridingOnly(gateIDs(status)), term, name)
	}
	return act
}

func printOverrides(term *terminal, tasks ...api.TaskStatus) {
	for _, task := range tasks {
		if len(gateIDs(task)) > 0 {
			term.printf("This overrides all that holds task %q: %s\n", task.TaskName, task.Gate.Reason)
		}
	}
}

// gateIDs returns the IDs of the freezes and pauses on some tasks.
func gateIDs(tasks ...api.TaskStatus) (ids []string) {
	for _, task := range tasks {
		if task.Gate == nil {
			continue
		}
		for _, cause := range task.Gate.Causes {
			ids = append(ids, cause.ID)
		}
	}
	return sorted.Set(ids)
}
