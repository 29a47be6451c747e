package main

import (
	"context"
	"flag"
	"fmt"
	"strings"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/audit"
	"github.com/lockstep-sync/lockstep/state"
)

func auditCommand(term *terminal, flags *flag.FlagSet) command {
	var q audit.Query
	asJSON := jsonFlag(flags)
	flags.IntVar(&q.Limit, "limit", 100, "Show at most this `NUMBER` of acts.")
	flags.StringVar(&q.Task, "task", "", "Show only the acts on the task of this `NAME`, which need not exist any more, and the pauses that covered it.")
	flags.StringVar(&q.Action, "action", "", "Show only this `ACTION`, such as approve or pause.")
	flags.StringVar(&q.By, "by", "", "Show only the acts of callers with this `TEXT` in their name, token or address.")
	flags.StringVar(&q.Before, "before", "", "Show only what came before the act with this `ID`.")
	outcomes := repeatedFlag(flags, "outcome", "Show only this `OUTCOME`: accepted, refused or denied. May be repeated.")
	return withClient(flags, command{
		synopsis: "Show who has done what",
		help:     "Lists what operators have asked for, newest first, and then the latest requests that were denied.",
	}, func(ctx context.Context, client *api.Client, _ []string) error {
		for _, outcome := range *outcomes {
			q.Outcomes = append(q.Outcomes, state.ActOutcome(outcome))
		}
		if !*asJSON {
			return printAudit(ctx, term, client, q)
		}
		acts, _, err := client.Acts(ctx, q)
		if err != nil {
			return err
		}
		return term.printJSON(acts)
	})
}

// printAudit keeps denials apart, unless they are asked for: anybody can cause them, and they would bury the rest.
func printAudit(ctx context.Context, term *terminal, client *api.Client, q audit.Query) error {
	const mostDenials = 5
	denied, apart := q, len(q.Outcomes) == 0
	if apart {
		q.Outcomes = []state.ActOutcome{state.Accepted, state.Refused}
	}
	acts, next, err := client.Acts(ctx, q)
	if err != nil {
		return err
	}
	if err := printActs(term, acts, next, "For older acts, add -before "+next); err != nil || !apart {
		return err
	}

	denied.Outcomes, denied.Limit = []state.ActOutcome{state.Forbidden}, min(q.Limit, mostDenials)
	if acts, next, err = client.Acts(ctx, denied); err != nil || len(acts) == 0 {
		return err
	}
	term.printf("\nDenied:\n")
	return printActs(term, acts, next, "For more denials, add -outcome denied")
}

func printActs(term *terminal, acts []state.Act, next, howToGoOn string) error {
	rows := [][]string{{"TIME", "WHO", "ACTION", "TASK", "OUTCOME", "DETAILS", "COMMENT"}}
	for _, act := range acts {
		task, details := act.Task, strings.TrimSpace(formatLabels(act.Details)+" "+act.Reason)
		if len(act.Tasks) > 0 {
			task = plural(len(act.Tasks), "task")
		}
		if act.Unrecorded > 0 {
			details += fmt.Sprintf(" (after %d denials that were not kept)", act.Unrecorded)
		}
		rows = append(rows, []string{act.Time.Local().Format(clockTime), act.By, act.Action, task, string(act.Outcome), details, act.Comment})
	}
	err := term.table(rows)
	if next != "" {
		term.printf("%s\n", howToGoOn)
	}
	return err
}
