package main

import (
	"context"
	"flag"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
)

func reloadCommand(term *terminal, flags *flag.FlagSet) command {
	wait := flags.Bool("wait", false, "End when the tasks that are new or changed have run, and exit 11 unless all have succeeded.")
	return withAuditedClient(flags, command{
		synopsis: "Have the daemon read its configuration again",
		help: "Does what SIGHUP does, and reports the result. A configuration with any error is refused whole, " +
			"and the old one goes on. In a cluster, only the member that is called reloads.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		reply, err := client.Reload(ctx, *wait)
		if err != nil {
			return err
		}
		term.printf("The configuration is reloaded.\n")
		if len(reply.NeedRestart) > 0 {
			term.printf("These settings have changed, and need a restart: %s.\n", strings.Join(reply.NeedRestart, ", "))
		}
		for _, name := range reply.EnabledAgain {
			term.printf("Task %q had been disabled, and is enabled again because its block has changed.\n", name)
		}
		for _, name := range reply.Removed {
			term.printf("Task %q is gone. Its resources and its state stay as they are.\n", name)
		}
		for _, name := range reply.Elsewhere {
			term.printf("Task %q was not waited for: another member runs it, by that member's files.\n", name)
		}
		for _, event := range reply.Runs {
			_ = printRun(term, event.Run) // each has succeeded
		}
		return nil
	})
}
