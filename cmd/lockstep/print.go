package main

import (
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file prints what several commands show: plans, runs, holds and instances.

func printPlan(term *terminal, inspection *api.Inspection) {
	if inspection != nil {
		term.printf("%s\n", inspection.Plan)
		printVersions(term, "Planned with", inspection.Versions)
		printWouldHold(term, inspection.WouldHold)
	}
}

func printWouldHold(term *terminal, why *failure.Error) {
	if why != nil {
		term.printf("A run would hold this plan: %v\n\n", why)
	}
}

func printVersions(term *terminal, lead string, versions *state.Versions) {
	if versions != nil {
		term.printf("%s %s.\n", lead, versions)
	}
}

// printMove shows the plan of an upgrade or a rollback, and which versions that moves.
func printMove(term *terminal, kept state.KeptVersions, inspection *api.Inspection) {
	printPlan(term, inspection)
	for _, difference := range kept.ChangesTo(inspection.Versions) {
		term.printf("  %s\n", difference)
	}
	if inspection.Versions.HasLocalModule() {
		term.printf("The module is a local folder. Its files count from each next run, and no upgrade or rollback changes that.\n")
	}
}

func printHold(term *terminal, status api.TaskStatus) {
	hold := status.Hold
	if failed := status.Error; failed != nil && failed.Code != hold.Reason.Code {
		explain(term.stdout, failed)
		term.printf("\n")
	}
	if hold.Plan != nil {
		term.printf("Plan %s:\n\n%s\n", hold.Plan.ID, hold.Plan.Text)
	}
	term.printf("Held since %s: %v\n", relativeTime(hold.Since), hold.Reason)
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

// printRun says how a run that was waited for ended. Anything but a success is an error.
func printRun(term *terminal, run state.Run) error {
	if run.Trigger.Overrides != "" {
		term.printf("The run has overridden this: %s\n", run.Trigger.Overrides)
	}
	printDoubts(term, run.InDoubt)
	if run.Error != nil {
		return fmt.Errorf("the run of task %q ended as %s: %w", run.Task, run.Result, run.Error)
	}
	term.printf("Task %q ran in %s: %s.\n", run.Task, run.End.Sub(run.Start).Round(10*time.Millisecond), run.Counts)
	return nil
}

func printDoubts(term *terminal, doubts []state.Doubt) {
	for _, doubt := range doubts {
		term.printf("In doubt: %s: %s.\n", doubt.Address, doubt.Reason)
		if doubt.Command != "" {
			term.printf("  If it exists: %s\n", doubt.Command)
		}
	}
}

// printStandings lists the instances that are not applied as Consul has them.
func printStandings(term *terminal, standings []state.Standing) {
	const limit = 50
	if len(standings) == 0 {
		return
	}
	rows := [][]string{{"INSTANCE", "SERVICE", "ADDRESS", "ON DEVICE", "STANDING", "UNTIL", "WHY"}}
	for _, s := range standings[:min(len(standings), limit)] {
		rows = append(rows, []string{s.ID, s.Service, s.Endpoint, string(s.OnDevice), string(s.Kind), relativeTime(s.Until), s.Reason})
	}
	_ = term.table(rows) // the next write meets the same error
	if len(standings) > limit {
		term.printf("There are %d more; -json lists all.\n", len(standings)-limit)
	}
	term.printf("\n")
}

func printAddresses(term *terminal, title string, addresses []string) {
	if len(addresses) > 0 {
		term.printf("%s\n%s\n", title, indented(addresses))
	}
}
