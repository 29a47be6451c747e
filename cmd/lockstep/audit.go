package main

import (
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
)

func auditCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON, limit := jsonFlag(flags), flags.Int("limit", 100, "Show at most this `NUMBER` of acts.")
	task := flags.String("task", "", "Show only the acts on the task of this `NAME`, which need not exist any more.")
	return calling(flags, command{
		synopsis: "Show who has done what",
		help:     "Lists what operators have asked for, and what was refused or denied, newest first.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		acts, err := client.Acts(ctx, *task, *limit)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return term.printJSON(acts)
		}
		rows := [][]string{{"TIME", "WHO", "ACTION", "TASK", "OUTCOME", "DETAILS", "COMMENT"}}
		for _, act := range acts {
			details := strings.TrimSpace(spellLabels(act.Details) + " " + act.Reason)
			if act.Unrecorded > 0 {
				details += fmt.Sprintf(" (after %d denials that were not kept)", act.Unrecorded)
			}
			rows = append(rows, []string{act.Time.Local().Format(clockTime), act.By, act.Action, act.Task, string(act.Outcome), details, act.Comment})
		}
		return term.table(rows)
	})
}
