package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/api"
)

func taskLogsCommand(term *terminal, flags *flag.FlagSet) command {
	follow := flags.Bool("follow", false, "Print output as it comes, and go on with each later run. With a RUN, end when that run does.")
	return withClient(flags, command{
		synopsis: "Print what Terraform said in a run",
		help:     "Prints the output of a task's latest run, or of the one with the given ID. Secrets are masked.",
		args:     "NAME [RUN]",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		name := args[0]
		if len(args) > 1 {
			return printLog(ctx, term, client, name, args[1], *follow)
		}
		for printed := ""; ; time.Sleep(500 * time.Millisecond) {
			runs, err := client.Runs(ctx, name)
			if err != nil {
				return err
			}
			if printed == "" {
				runs = runs[:min(len(runs), 1)]
			}
			for _, run := range slices.Backward(runs) {
				if run.ID <= printed { // IDs sort by time
					continue
				}
				printed = run.ID
				term.printf("Run %s, started %s by %s\n", run.ID, run.Start.Format(time.RFC3339), run.Trigger.Kind)
				if err := printLog(ctx, term, client, name, run.ID, *follow); err != nil {
					return err
				}
			}
			if *follow {
				continue
			}
			if printed == "" {
				return fmt.Errorf("task %q has not run yet", name)
			}
			return nil
		}
	})
}

func printLog(ctx context.Context, term *terminal, client *api.Client, name, id string, follow bool) error {
	log, err := client.Log(ctx, name, id, follow)
	if err != nil {
		return err
	}
	defer log.Close()
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadString('\n')
		term.printf("%s", line)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}
