package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

func taskShowCommand(term *terminal, flags *flag.FlagSet) command {
	asJSON := jsonFlag(flags)
	return withClient(flags, command{
		synopsis: "Show one task",
		help:     "Shows how a task is configured, how it stands, why it is failing or held, and its last runs.",
		args:     "NAME",
	}, func(ctx context.Context, client *api.Client, args []string) error {
		task, err := client.Task(ctx, args[0])
		if err != nil {
			return err
		}
		status, err := client.Status(ctx, args[0])
		if err != nil {
			return err
		}
		if *asJSON {
			return term.printJSON(struct {
				api.TaskStatus
				Task json.RawMessage `json:"task"`
			}{status, task})
		}

		var configured struct {
			Module    string
			Condition json.RawMessage
		}
		if err := json.Unmarshal(task, &configured); err != nil {
			return err
		}
		rows := slices.DeleteFunc([][]string{
			{"Name", status.TaskName}, {"Description", status.Description}, {"Module", configured.Module},
			{"Condition", string(configured.Condition)}, {"Providers", strings.Join(status.Providers, ", ")},
			{"Origin", string(status.Origin)}, {"Owner", status.Owner}, {"Status", string(status.Status)},
			{"Phase", strings.TrimSpace(string(status.Phase) + " " + status.Detail)}, {"Last success", relativeTime(status.LastSuccess)},
			{"Out of step since", relativeTime(status.OutOfStepSince)}, {"Next retry", relativeTime(status.NextRetry)},
			{"Approval", describeApproval(status.Approval)}, {"Approved removal", describeRemoval(status.Removal)},
			{"Gate", describeGate(status.Gate)}, {"Labels", formatLabels(status.Labels)},
			{"Set", status.Set}, {"Depends on", strings.Join(status.DependsOn, ", ")},
		}, func(row []string) bool { return row[1] == "" })
		if err := term.table(rows); err != nil {
			return err
		}
		term.printf("\n")
		printStandings(term, status.Instances)
		switch {
		case status.Hold != nil:
			printHold(term, status)
		case status.Error != nil:
			explain(term.stdout, status.Error)
			term.printf("\n")
		case status.Drift != nil:
			term.printf("The infrastructure has drifted:\n\n%s\n", status.Drift.Text)
		}
		runs, err := client.Runs(ctx, args[0])
		if err != nil {
			return err
		}
		return printRuns(term, runs[:min(len(runs), 10)])
	})
}

func describeApproval(approval *state.Approval) string {
	switch {
	case approval == nil:
		return ""
	case approval.Expires.IsZero():
		return "by " + approval.By + ", behind another run"
	}
	return "by " + approval.By + ", not used yet; it expires " + relativeTime(approval.Expires)
}

func printRuns(term *terminal, runs []api.Event) error {
	rows := [][]string{{"RUN", "STARTED", "TOOK", "TRIGGER", "RESULT", "CHANGES", "ATTEMPTS", "CODE"}}
	for _, run := range runs {
		took := ""
		if !run.End.IsZero() {
			took = run.End.Sub(run.Start).Round(10 * time.Millisecond).String()
		}
		rows = append(rows, []string{
			run.ID, relativeTime(run.Start), took, string(run.Trigger.Kind) + " " + snapshot.Describe(run.Trigger.Deltas),
			string(run.Result), shortCounts(run.Counts), strconv.Itoa(len(run.Attempts)), codeOf(run.Error),
		})
	}
	if err := term.table(rows); err != nil {
		return err
	}
	if i := slices.IndexFunc(runs, func(run api.Event) bool { return !run.End.IsZero() && len(run.Attempts) > 0 }); i >= 0 {
		printTiming(term, runs[i].Run)
	}
	var settled []string // by newer runs
	for _, run := range runs {
		printDoubts(term, slices.DeleteFunc(run.InDoubt, func(doubt state.Doubt) bool { return slices.Contains(settled, doubt.Address) }))
		settled = append(settled, run.Settled...)
	}
	return nil
}

func describeRemoval(r *state.Removal) string {
	if r == nil {
		return ""
	}
	return fmt.Sprintf("of %s, by %s; it may destroy %s more, and expires %s", plural(len(r.Keys), "instance"), r.By, plural(r.Destroys, "object"), relativeTime(r.Expires))
}

// printTiming says where a run's time went, and how it used its providers.
func printTiming(term *terminal, run state.Run) {
	var sum state.Timing
	lockWait := 0.0
	for _, attempt := range run.Attempts {
		sum, lockWait = sum.Plus(attempt.Timing), lockWait+attempt.LockWait
	}
	term.printf("\nThe last run: waiting %.2fs, init %.2fs, plan %.2fs, apply %.2fs; %.2fs of that in provider calls.\n",
		lockWait+sum.QueueWait, sum.Init, sum.Plan, sum.Apply, sum.ProviderCalls)
	printVersions(term, "It ran with", run.Versions)
	for _, p := range run.ProviderUse {
		if p.Hosted {
			term.printf("  %s %s: hosted, %d calls\n", p.Address, p.Version, p.Calls)
		} else {
			term.printf("  %s %s: left to Terraform: %s\n", p.Address, p.Version, p.Reason)
		}
	}
}
