package main

import (
	"cmp"
	"context"
	"flag"
	"maps"
	"slices"

	"github.com/lockstep-sync/lockstep/api"
)

func taskOutputCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON := jsonFlag(flags)
	return withClient(flags, command{
		synopsis: "Show the outputs of a task's module",
		help:     "Shows the outputs as the task's state has them. The value of a sensitive one is never shown.",
		args:     "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		outputs, err := client.Outputs(ctx, args[0])
		switch {
		case err != nil:
			return err
		case *asJSON:
			return term.printJSON(outputs)
		case len(outputs) == 0:
			term.printf("Task %q has no outputs.\n", args[0])
		}
		for _, name := range slices.Sorted(maps.Keys(outputs)) {
			term.printf("%s = %s\n", name, cmp.Or(string(outputs[name].Value), "(sensitive)"))
		}
		return nil
	})
}
