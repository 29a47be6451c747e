package main

import (
	"context"

	"github.com/lockstep-sync/lockstep/daemon"
)

func runInspect(ctx context.Context, term *terminal, a *daemon.App, flags batchFlags) error {
	reports, err := a.Inspect(ctx, flags.tasks, flags.inputs)
	if err != nil {
		return err
	}
	if !flags.asJSON {
		rows := [][]string{{"TASK", "RESULT", "WOULD CHANGE", "CODE"}}
		for _, r := range reports {
			printDetails(term, r)
			code := codeOf(r.Error)
			if r.Plan != nil && r.Plan.WouldHold != nil {
				code = "would be held: " + codeOf(r.Plan.WouldHold)
			}
			rows = append(rows, []string{r.Task, string(r.Result), brief(r.Counts), code})
		}
		if err := term.table(rows); err != nil {
			return err
		}
	}
	return conclude(ctx, term, flags, reports)
}
