package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/state"
)

func taskCreateCommand(term *terminal, flags *flag.FlagSet) command {
	return submitCommand(term, flags, "create", command{
		synopsis: "Add a task to a running daemon",
		help:     "Shows the plan of the task in a file, asks, and then creates the task and runs it. The task outlives a restart.",
	})
}

func taskUpdateCommand(term *terminal, flags *flag.FlagSet) command {
	return submitCommand(term, flags, "update", command{
		synopsis: "Replace a task's definition",
		help: "Shows the plan of the task in a file, asks, and then replaces the task of that name and runs it. " +
			"The change stands until the task's block in the daemon's own files changes.",
	})
}

func submitCommand(term *terminal, flags *flag.FlagSet, verb string, cmd command) command {
	file := flags.String("task-file", "", "The `FILE` that holds one task block, in HCL or JSON. Required.")
	consent := consentFlag(term, flags)
	return withAuditedClient(flags, cmd, func(ctx context.Context, client *api.Client, _ []string) error {
		if *file == "" {
			return missingFlag("-task-file is required")
		}
		name, task, err := config.ReadTaskFile(*file)
		if err != nil {
			return err
		}
		existing := ""
		if verb == "update" {
			existing = name
		}
		preview, err := client.Submit(ctx, existing, task, true)
		if err != nil {
			return err
		}
		printPlan(term, preview.Inspection)
		return consent.ask(ctx, fmt.Sprintf("Do you want to %s task %q and run it? It acts on Consul's data at that moment, which may have moved on.", verb, name), func() error {
			reply, err := client.Submit(ctx, existing, task, false)
			if err != nil {
				return err
			}
			term.printf("Task %q %sd.\n", name, verb)
			if e := reply.Event; e != nil && e.Result == state.Held {
				term.printf("It is held: %v\nSee `lockstep task approve %s`.\n", e.Error, name)
			}
			return nil
		})
	})
}
