package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"strconv"

	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

func stateListCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON := jsonFlag(flags)
	return withApp(term, flags, command{
		synopsis: "List every state, and which have no task",
		help:     "Lists the states in the backend. Nothing keeps the resources of one with no task in step.",
	}, func(ctx context.Context, a *daemon.App, _ []string) error {
		states, err := a.States(ctx)
		if err != nil {
			return err
		}
		if *asJSON {
			return term.printJSON(states)
		}
		return printStates(term, states)
	})
}

func printStates(term *terminal, states []daemon.ListedState) error {
	rows := [][]string{{"STATE", "TASK", "RESOURCES"}}
	for _, s := range states {
		rows = append(rows, []string{s.Name, cmp.Or(s.Task, "no task"), cmp.Or(s.Error, strconv.Itoa(s.Resources))})
	}
	return term.table(rows)
}

func stateHistoryCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON := jsonFlag(flags)
	return withApp(term, flags, command{
		synopsis: "List a task's kept states",
		help:     "Lists the last ten states that this host has seen of a task, and any that were set aside, newest first.",
		args:     "TASK",
	}, func(ctx context.Context, a *daemon.App, args []string) error {
		states, err := a.StateHistory(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return term.printJSON(states)
		}
		rows := [][]string{{"SERIAL", "SEEN", "RESOURCES", "LINEAGE", "FILE"}}
		for _, s := range states {
			resources := strconv.Itoa(s.Resources)
			if s.Encrypted {
				resources = "encrypted"
			}
			rows = append(rows, []string{strconv.FormatUint(s.Serial, 10), relativeTime(s.Seen), resources, s.Lineage, s.File})
		}
		return term.table(rows)
	})
}

func stateRollbackCommand(term *terminal, flags *flag.FlagSet) command {
	files, consent := addConfigFlags(flags), consentFlag(term, flags)
	lineage := flags.String("lineage", "", "the `ID` of the lineage, if two kept states have that serial")
	return command{
		synopsis: "Put one of a task's kept states back",
		help: "Shows what would leave the state and what would return, asks, and writes the kept state to the backend under the task's lock. " +
			"It touches no device, and keeps the state that it replaces.",
		args: "TASK SERIAL",
		run: func(ctx context.Context, args []string) error {
			task := args[0]
			serial, err := strconv.ParseUint(args[1], 10, 64)
			if err != nil {
				return badFlag("%q is no serial; see `lockstep state history`", args[1])
			}
			a, err := files.newApp(term)
			if err != nil {
				return err
			}
			defer a.Close()

			ctx = interruptOnSignals(ctx, nil)
			confirm := func(leaving, returning []string) (agreed bool, err error) {
				printAddresses(term, "These return to the state:", returning)
				printAddresses(term, "These leave the state and stay on their devices, so the next run may create them again:", leaving)
				return consent.confirm(ctx, fmt.Sprintf("Do you want task %q to go back to serial %d?", task, serial))
			}
			written, err := a.Rollback(ctx, task, *lineage, serial, confirm)
			if written > 0 && err == nil {
				term.printf("The state of task %q is as it was at serial %d, and now has serial %d. The task's next run goes on from there.\n", task, serial, written)
			}
			return err
		},
	}
}

func stateSettleCommand(term *terminal, flags *flag.FlagSet) command {
	consent := consentFlag(term, flags)
	return withApp(term, flags, command{
		synopsis: "Say that a task's creates in doubt are not on the device",
		help: "Shows the creates in doubt, asks, and forgets them. The task's next run creates those that the module still asks for. " +
			"It does for -once, or for a disabled task, what `task approve` does in a daemon.",
		args: "TASK",
	}, func(ctx context.Context, a *daemon.App, args []string) error {
		outcome := fmt.Sprintf("Task %q has no create in doubt.\n", args[0])
		ctx = interruptOnSignals(ctx, nil)
		err := a.Settle(ctx, args[0], func(question *failure.Error) (agreed bool, err error) {
			printAddresses(term, question.Message+":", question.Evidence)
			agreed, err = consent.confirm(ctx, "Is none of these on the device?")
			outcome = ""
			if agreed {
				outcome = fmt.Sprintf("Task %q now has no create in doubt.\n", args[0])
			}
			return agreed, err
		})
		return term.printUnless(err, "%s", outcome)
	})
}
