package main

import (
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/state"
)

func taskUpgradeCommand(term *terminal, flags *flag.FlagSet) command {
	a, policy := newActor(term, flags).withOverrideFlag(), wavePolicyFlags(flags)
	return a.commandWith(command{
		synopsis: "Take up a newer module and providers",
		help: "Shows the plan with the newest module and providers that the task allows, asks, and then runs the task with just those. " +
			"Guards still apply. Tasks that ask for the same module get the same versions.\n\n" +
			"With -wave, -check or -bake, it takes them to one wave after another, and last to the tasks that are in none. " +
			"If a wave fails, every task that it has upgraded is rolled back. After an interruption, run it again: it goes on with the same versions.",
	}, func(ctx context.Context, client *api.Client) error {
		if policy.isGiven() {
			return (&rollout{actor: a, wavePolicy: *policy, client: client}).run(ctx)
		}
		var fixed release
		return a.carryOut(ctx, client, action{
			verb:  "upgrade",
			skips: skipDisabled,
			propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
				versions, err := fixed.plan(ctx, client, term, name)
				if err != nil {
					return proposal{}, err
				}
				move := api.Move{Shown: versions.ID}
				if a.isMany() {
					move.To = versions
				}
				return proposal{
					question: fmt.Sprintf("Do you want task %q to take up these versions?", name),
					do:       awaitingRun(func() (state.Run, error) { return client.Upgrade(ctx, name, move) }),
				}, nil
			},
		})
	})
}
