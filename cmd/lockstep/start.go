package main

import (
	"context"
	"flag"
	"os"

	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/state"
)

// batchFlags are those of -once and -inspect.
type batchFlags struct {
	tasks        []string
	inputs       string
	markdown     string
	asJSON       bool
	detailedExit bool
	wait         bool
	onConflict   state.Choice
}

func startCommand(term *terminal, flags *flag.FlagSet) command {
	files := addConfigFlags(flags)
	var batch batchFlags
	once := flags.Bool("once", false, "Bring every task in step, print the results, and exit.")
	inspect := flags.Bool("inspect", false, "Print each task's plan, change nothing, and exit.")
	inspectTasks := repeatedFlag(flags, "inspect-task", "Inspect only the task with this `NAME`. May be repeated.")
	tasks := repeatedFlag(flags, "task", "With -once or -inspect, take only the task with this `NAME`. May be repeated.")
	flags.StringVar(&batch.inputs, "inputs", "", "With -inspect, plan against the data in this JSON `FILE` and an empty state, without Consul.")
	flags.StringVar(&batch.markdown, "markdown", "", "With -inspect, also write a summary for a pull request to this `FILE`.")
	flags.BoolVar(&batch.asJSON, "json", false, "With -once or -inspect, print the results as one JSON document.")
	flags.BoolVar(&batch.detailedExit, "detailed-exitcode", false, "With -inspect, exit 2 where there are changes.")
	flags.BoolVar(&batch.wait, "wait", false, "With -once, stay until every drain and stable_for has ended.")
	stateChoiceFlag(flags, &batch.onConflict, "on-state-conflict", "With -once, settle a state_conflict by this `CHOICE`: restore or fresh.")

	return command{
		synopsis: "Run as a daemon, once, or as a preview",
		help: "Watches Consul and keeps every task in step, until SIGTERM or SIGINT. SIGHUP reloads the configuration. " +
			"This is also what runs when no command is named.",
		run: func(ctx context.Context, _ []string) error {
			batch.tasks = append(*tasks, *inspectTasks...)
			inspecting := *inspect || len(*inspectTasks) > 0
			switch {
			case !*once && !inspecting && (batch.asJSON || len(batch.tasks) > 0):
				return badFlag("-json and -task go with -once or -inspect")
			case batch.detailedExit && !inspecting:
				return badFlag("-detailed-exitcode goes with -inspect")
			case batch.inputs != "" && !inspecting:
				return badFlag("-inputs goes with -inspect")
			case batch.markdown != "" && !inspecting:
				return badFlag("-markdown goes with -inspect")
			case batch.onConflict != "" && (!*once || inspecting):
				return badFlag("-on-state-conflict goes with -once")
			case batch.wait && (!*once || inspecting):
				return badFlag("-wait goes with -once")
			}

			a, err := files.newApp(term)
			if err != nil {
				return err
			}
			defer a.Close()
			hangups := catchHangups() // -once and -inspect ignore them
			ctx = stopOnSignals(ctx, a)
			switch {
			case inspecting:
				return runInspect(ctx, term, a, batch)
			case *once:
				return runOnce(ctx, term, a, batch)
			}
			return runDaemon(ctx, a, hangups)
		},
	}
}

func runDaemon(ctx context.Context, a *daemon.App, hangups <-chan os.Signal) error {
	d, err := a.NewDaemon(ctx)
	if err != nil {
		return err
	}
	stopReloading := reloadOn(hangups, d)
	defer stopReloading()
	return d.Run(ctx)
}
