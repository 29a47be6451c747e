package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/state"
)

func taskUpgradeCommand(term *terminal, flags *flag.FlagSet) command {
	ask, override := consent(term, flags), overrideFlag(flags)
	return acting(flags, command{
		synopsis: "Take up a newer module and providers",
		help: "Shows the plan with the newest module and providers that the task allows, asks, and then runs the task with just those. " +
			"Guards still apply.",
		args: "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		name := args[0]
		inspection, err := client.PlanUpgrade(ctx, name)
		if err != nil {
			return err
		}
		printPlan(term, inspection)
		return ask(fmt.Sprintf("Do you want task %q to take up these versions?", name), func() error {
			run, err := client.Upgrade(ctx, name, inspection.Versions.ID, *override)
			if err != nil {
				return err
			}
			return printRun(term, run)
		})
	})
}

func printVersions(term *terminal, lead string, versions *state.Versions) {
	if versions != nil {
		term.printf("%s %s.\n", lead, versions)
	}
}
