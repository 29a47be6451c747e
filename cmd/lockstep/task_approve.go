package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

func taskApproveCommand(term *terminal, flags *flag.FlagSet) command {
	var decision api.Decision
	holdFlags(flags, &decision)
	stateChoiceFlag(flags, &decision.State, "state", "Settle a state_conflict by this `CHOICE`: restore or fresh.")
	ask, override := consent(term, flags), overrideFlag(flags)
	return acting(flags, command{
		synopsis: "Let a held task go ahead",
		help: "Shows why a task is held, asks, and then lets it go ahead and waits for the run. " +
			"A plan is made again under the lock, and applied only if it is still the one that was approved.",
		args: "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		name := args[0]
		status, err := client.Status(ctx, name)
		if err != nil {
			return err
		}
		hold := status.Hold
		if hold == nil {
			return fmt.Errorf("task %q is not held", name)
		}
		decision.Hold, decision.Override = cmp.Or(decision.Hold, hold.ID), *override
		if hold.Plan != nil {
			decision.Plan = cmp.Or(decision.Plan, hold.Plan.ID)
		}
		printHold(term, status)
		if hold.Reason.Code == failure.StateConflict && decision.State == "" {
			return exitWith(exitMissingFlag, errors.New("a state_conflict needs -state restore or -state fresh"))
		}
		return ask(fmt.Sprintf("Do you want task %q to go ahead?", name), func() error {
			run, err := client.Approve(ctx, name, decision)
			if err != nil {
				return err
			}
			return printRun(term, run)
		})
	})
}

func taskRejectCommand(term *terminal, flags *flag.FlagSet) command {
	var decision api.Decision
	holdFlags(flags, &decision)
	flags.Bool("auto-approve", false, "Has no effect: rejecting never asks.")
	return acting(flags, command{
		synopsis: "Turn a held plan down, or withdraw an approval",
		help: "Records that the held plan is not to be applied. The task stays held until newer data gives another plan. " +
			"It also withdraws an approval that has not been used yet, for any kind of hold.",
		args: "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		status, err := client.Status(ctx, args[0])
		if err != nil {
			return err
		}
		outcome := "The plan of task %q is rejected.\n"
		if status.Hold == nil || status.Hold.Plan == nil {
			outcome = "The approval for task %q is withdrawn.\n"
		}
		return term.done(client.Reject(ctx, args[0], decision), outcome, args[0])
	})
}

func holdFlags(flags *flag.FlagSet, decision *api.Decision) {
	flags.StringVar(&decision.Hold, "hold", "", "Act only if the hold has this `ID`.")
	flags.StringVar(&decision.Plan, "plan", "", "Act only if the held plan has this `ID`.")
}

func printHold(term *terminal, status api.TaskStatus) {
	hold := status.Hold
	if hold.Plan != nil {
		term.printf("Plan %s:\n\n%s\n", hold.Plan.ID, hold.Plan.Text)
	}
	term.printf("Held since %s: %v\n", relative(hold.Since), hold.Reason)
	for _, line := range hold.Reason.Evidence {
		term.printf("  - %s\n", line)
	}
	for _, next := range hold.Next {
		term.printf("After that, it is held for %v\n", next)
	}
	if hold.ID != "" {
		term.printf("The hold's ID is %s.\n", hold.ID)
	}
	if hold.RejectedBy != "" {
		term.printf("Rejected by %s.\n", hold.RejectedBy)
	}
	term.printf("%s\n\n", hold.Reason.Advice)
}
