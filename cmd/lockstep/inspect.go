package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/daemon"
)

func runInspect(ctx context.Context, term *terminal, a *daemon.App, flags batchFlags) error {
	if flags.markdown != "" { // so that no earlier summary passes for that of a preview which fails
		if err := os.WriteFile(flags.markdown, []byte(markdownOfFailure), 0o600); err != nil {
			return badFlag("-markdown: %w", err)
		}
	}
	inspection, err := a.Inspect(ctx, flags.tasks, flags.inputs)
	if err != nil {
		return err
	}
	if flags.markdown != "" {
		if err := os.WriteFile(flags.markdown, []byte(markdownOf(inspection)), 0o600); err != nil {
			return err
		}
	}
	if !flags.asJSON {
		if err := printInspection(term, inspection); err != nil {
			return err
		}
	}
	return finishBatch(ctx, term, flags, inspection)
}

func printInspection(term *terminal, inspection controller.Inspection) error {
	rows := [][]string{{"TASK", "RESULT", "WOULD CHANGE", "CODE"}}
	for _, r := range inspection.Reports {
		printDetails(term, r)
		rows = append(rows, []string{r.Task, string(r.Result), wouldChange(r), obstacleOf(r)})
	}
	for _, left := range inspection.LeftBehind {
		printAddresses(term, fmt.Sprintf("%s %s:", left.State, describeLeftBehind(left)), truncateList(left.Resources))
		rows = append(rows, []string{left.State, "no task", "leaves " + plural(len(left.Resources), "resource"), ""})
	}
	return term.table(rows)
}

// wouldChange is never "none" for a task that makes -detailed-exitcode exit 2.
func wouldChange(r controller.Report) string {
	switch {
	case r.Counts.Any() || !r.HasChanges():
		return shortCounts(r.Counts)
	case r.Plan != nil && r.Plan.Outputs:
		return "outputs"
	}
	return "see its notes"
}

// obstacleOf says in a few words why a run would not apply a task's plan.
func obstacleOf(r controller.Report) string {
	var obstacles []string
	if r.KeptBack != nil {
		obstacles = append(obstacles, "kept back: "+codeOf(r.KeptBack))
	}
	if r.Plan != nil && r.Plan.WouldHold != nil {
		obstacles = append(obstacles, "would be held: "+codeOf(r.Plan.WouldHold))
	}
	return codeOf(r.Error) + strings.Join(obstacles, "; ")
}

// describeLeftBehind says what becomes of a state that has no task, in words that follow its name.
func describeLeftBehind(left controller.LeftBehind) string {
	fate := "is a state with no task"
	if left.Removed {
		fate = "is removed"
	}
	if left.Error != "" {
		return fate + ", and what it leaves on its device can't be read (" + left.Error + ")"
	}
	return fate + ". These stay on its device, and nothing keeps them in step"
}
