package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func taskApproveCommand(term *terminal, flags *flag.FlagSet) command {
	var given api.Decision
	stateChoiceFlag(flags, &given.State, "state", "Settle a state_conflict by this `CHOICE`: restore or fresh.")
	a := newActor(term, flags).withOverrideFlag()
	return a.decisionCommand(&given, command{
		synopsis: "Let a held task go ahead",
		help: "Shows why a task is held, asks, and then lets it go ahead and waits for the run. " +
			"A plan is made again under the lock, and applied only if it is still the one that was approved.",
	}, action{
		verb:  "approve the holds of",
		skips: func(task api.TaskStatus) string { return skipIf(task.Hold == nil, "it is not held") },
		propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
			status, err := client.Status(ctx, name)
			if err != nil {
				return proposal{}, err
			}
			hold, decision := status.Hold, given
			if hold == nil {
				return proposal{}, nothingToDo(fmt.Sprintf("task %q is not held", name))
			}
			if a.isMany() && hold.RejectedBy != "" {
				return proposal{}, nothingToDo(fmt.Sprintf("%s has rejected its plan; to approve that after all, name the task", hold.RejectedBy))
			}
			decision.Hold = cmp.Or(decision.Hold, hold.ID)
			if hold.Plan != nil {
				decision.Plan = cmp.Or(decision.Plan, hold.Plan.ID)
			}
			printHold(term, status)
			if hold.Reason.Code == failure.StateConflict && decision.State == "" {
				return proposal{}, missingChoice(hold.Reason)
			}
			if hold.Plan == nil && a.asks() {
				printWhatFollows(ctx, client, term, name, decision)
			}
			return proposal{
				question: fmt.Sprintf("Do you want task %q to go ahead?", name),
				do:       awaitingRun(func() (state.Run, error) { return client.Approve(ctx, name, decision) }),
			}, nil
		},
	})
}

func missingChoice(conflict *failure.Error) error {
	if conflict.NoCopy {
		return missingFlag("there is no copy to restore, so only -state fresh approves this state_conflict")
	}
	return missingFlag("a state_conflict needs -state restore or -state fresh")
}

// printWhatFollows plans for a hold that has no plan. One that can't be planned may still be approved.
func printWhatFollows(ctx context.Context, client *api.Client, term *terminal, name string, decision api.Decision) {
	inspection, err := client.PlanRun(ctx, name, decision)
	if err != nil {
		term.warnf(planFailedWarning, err)
		return
	}
	term.printf("Once it is approved, the plan is:\n\n%s\n", inspection.Plan)
}

func taskRejectCommand(term *terminal, flags *flag.FlagSet) command {
	var given api.Decision
	return newActor(term, flags).decisionCommand(&given, command{
		synopsis: "Turn a held plan down, or withdraw an approval",
		help: "Records that the held plan is not to be applied. The task stays held until newer data gives another plan. " +
			"It also withdraws an approval that has not been used yet, for any kind of hold.",
	}, action{
		verb: "reject the plans, and withdraw the approvals, of",
		skips: func(task api.TaskStatus) string {
			return skipIf(!hasHeldPlan(task) && task.Approval == nil && task.Removal == nil, "it has no held plan and no approval")
		},
		propose: func(ctx context.Context, client *api.Client, term *terminal, name string) (proposal, error) {
			status, err := client.Status(ctx, name)
			decision, outcome := given, "The approval for task %q is withdrawn.\n"
			if hasHeldPlan(status) {
				decision.Hold, outcome = cmp.Or(decision.Hold, status.Hold.ID), "The plan of task %q is rejected.\n"
				term.printf("Held for %v\n", status.Hold.Reason)
			}
			return proposal{do: func(term *terminal) error { return term.printUnless(client.Reject(ctx, name, decision), outcome, name) }}, err
		},
	})
}

func hasHeldPlan(task api.TaskStatus) bool { return task.Hold != nil && task.Hold.Plan != nil }

// decisionCommand completes a command that answers holds.
func (a *actor) decisionCommand(given *api.Decision, cmd command, act action) command {
	a.flags.StringVar(&given.Hold, "hold", "", "Act only if the hold has this `ID`.")
	a.flags.StringVar(&given.Plan, "plan", "", "Act only if the held plan has this `ID`.")
	return a.commandWith(cmd, func(ctx context.Context, client *api.Client) error {
		if a.isMany() && given.Hold+given.Plan != "" {
			return badFlag("-hold and -plan go with one task's name")
		}
		return a.carryOut(ctx, client, act)
	})
}
