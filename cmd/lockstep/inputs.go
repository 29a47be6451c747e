package main

import (
	"context"
	"flag"

	"github.com/lockstep-sync/lockstep/daemon"
)

func inputsCommand(term *terminal, flags *flag.FlagSet) command {
	tasks := repeatedFlag(flags, "task", "Record only the task or set with this `NAME`. May be repeated.")
	return withApp(term, flags, command{
		synopsis: "Print what the tasks' modules would get now",
		help:     "Reads Consul, and prints a file for `lockstep start -inspect -inputs`. It changes nothing, and needs no daemon.",
	}, func(ctx context.Context, a *daemon.App, _ []string) error {
		inputs, err := a.Inputs(stopOnSignals(ctx, a), *tasks)
		if err != nil {
			return err
		}
		return term.printJSON(inputs)
	})
}
