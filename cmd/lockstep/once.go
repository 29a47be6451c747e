package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/daemon"
	"github.com/lockstep-sync/lockstep/state"
)

func runOnce(ctx context.Context, term *terminal, a *daemon.App, flags batchFlags) error {
	reports, err := a.Once(ctx, controller.OnceOptions{Tasks: flags.tasks, OnConflict: flags.onConflict, Wait: flags.wait})
	if err != nil {
		return err
	}
	if !flags.asJSON {
		rows := [][]string{{"TASK", "RESULT", "CHANGES", "ATTEMPTS", "TIME", "CODE"}}
		for _, r := range reports {
			printDetails(term, r)
			rows = append(rows, []string{r.Task, string(r.Result), shortCounts(r.Counts), strconv.Itoa(len(r.Attempts)), fmt.Sprintf("%.1fs", r.Seconds), codeOf(r.Error)})
		}
		_ = term.table(rows) // a closed stdout does not undo the work
	}
	return finishBatch(ctx, term, flags, controller.Inspection{Reports: reports})
}

// printDetails prints what does not fit into a row of the table.
func printDetails(term *terminal, r controller.Report) {
	if r.Plan != nil {
		term.printf("Plan for task %s:\n\n%s\n", r.Task, r.Plan.Text)
		printVersions(term, "Planned with", r.Plan.Versions)
		printWouldHold(term, r.Plan.WouldHold)
		if hold := r.Plan.WouldHold; hold != nil && hold.Advice != "" {
			term.printf("%s\n\n", hold.Advice)
		}
	}
	for _, also := range r.Also {
		term.printf("Besides that, %s.\n\n", also)
	}
	if r.KeptBack != nil {
		term.printf("Task %s would be kept back: %s.\n\n", r.Task, r.KeptBack.Message)
	}
	if r.Error != nil {
		explain(term.stdout, fmt.Errorf("task %s: %w", r.Task, r.Error))
		term.printf("\n")
	}
	if len(r.Instances) > 0 {
		term.printf("Task %s has yet to follow Consul with:\n\n", r.Task)
	}
	printStandings(term, r.Instances)
	printDoubts(term, r.InDoubt)
}

// finishBatch prints the JSON document if it is wanted, and chooses the exit code.
func finishBatch(ctx context.Context, term *terminal, flags batchFlags, all controller.Inspection) error {
	failed, changes := slices.ContainsFunc(all.Reports, hasFailed), all.HasChanges()
	if flags.asJSON {
		_ = term.printJSON(struct {
			Success    bool                    `json:"success"`
			Changes    bool                    `json:"changes_present"`
			Tasks      []controller.Report     `json:"tasks"`
			LeftBehind []controller.LeftBehind `json:"left_behind,omitempty"`
		}{!failed && ctx.Err() == nil, changes, append([]controller.Report{}, all.Reports...), all.LeftBehind})
	}
	switch {
	case ctx.Err() != nil:
		return exitWith(exitInterrupted, nil)
	case failed:
		return exitWith(exitFailed, nil)
	case changes && flags.detailedExit:
		return exitWith(exitChanges, nil)
	}
	return nil
}

func hasFailed(r controller.Report) bool {
	return r.Result != state.Succeeded && r.Result != controller.Skipped
}
