package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/daemon"
)

func stateMigrateCommand(term *terminal, flags *flag.FlagSet) command {
	consent, earlier := consentFlag(term, flags), &configFlags{}
	flags.Func("from", "Read the old configuration from this file or folder, by its `PATH`. May be repeated.", func(path string) error {
		info, err := os.Stat(path)
		earlier.sources = append(earlier.sources, config.Source{Path: path, Dir: err == nil && info.IsDir()})
		return nil // a missing one is reported with the configuration
	})
	return withApp(term, flags, command{
		synopsis: "Move the states to another backend",
		help: "Lists the states in the old configuration's backend, asks, and moves each to the new one's under the locks of both. " +
			"It leaves out any that may be another deployment's. It touches no device, leaves each old state marked so that nothing runs on it, and may be repeated.",
	}, func(ctx context.Context, a *daemon.App, _ []string) error {
		if len(earlier.sources) == 0 {
			return missingFlag("-from is missing: it names the configuration that has the old backend")
		}
		old, err := earlier.newApp(term)
		if err != nil {
			return err
		}
		defer old.Close()
		migration, err := a.PrepareMigration(ctx, old)
		if err != nil {
			return err
		}
		term.printf("From: %s\nTo:   %s\n\n", migration.From, migration.To)
		if err := printStates(term, migration.States); err != nil {
			return err
		}
		term.printf("\n")
		if others := migration.Others; len(others) > 0 {
			term.printf("These have no task and may be another deployment's, so they are left alone: %s\n"+
				"To move one, give it a task in the new configuration.\n\n", strings.Join(others, ", "))
		}
		return consent.ask(ctx, "Do you want to move these states? No program will run on the old ones any more.", func() error {
			ctx := interruptOnSignals(ctx, nil)
			return printMigrated(ctx, term, migration.Run(ctx))
		})
	})
}

func printMigrated(ctx context.Context, term *terminal, states []daemon.MigratedState) error {
	rows, failed := [][]string{{"STATE", "RESULT"}}, 0
	for _, s := range states {
		result := string(s.Moved)
		if s.Err != nil {
			explain(term.stdout, fmt.Errorf("state %s: %w", s.Name, s.Err))
			term.printf("\n")
			result, failed = "failed", failed+1
		}
		rows = append(rows, []string{s.Name, result})
	}
	_ = term.table(rows) // a closed stdout does not undo the work
	switch unfinished := fmt.Errorf("%d of %d states have not moved; the command is safe to repeat", failed, len(states)); {
	case failed == 0:
		return nil
	case ctx.Err() != nil:
		return exitWith(exitInterrupted, unfinished)
	default:
		return unfinished
	}
}
