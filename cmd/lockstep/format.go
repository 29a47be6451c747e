package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func brief(c state.Counts) string {
	if !c.Any() {
		return "none"
	}
	text := fmt.Sprintf("+%d ~%d -%d", c.Add, c.Change, c.Destroy)
	if others := c.Forget + c.Import + c.Move + c.Invoke; others > 0 {
		text += fmt.Sprintf(" and %d more", others)
	}
	return text
}

func codeOf(err *failure.Error) string {
	if err == nil {
		return ""
	}
	return string(err.Code)
}

// relative says how far a time is from now, and nothing for the zero time.
func relative(t time.Time) string {
	switch age := time.Since(t).Round(time.Second); {
	case t.IsZero():
		return ""
	case age < 0:
		return "in " + (-age).String()
	default:
		return age.String() + " ago"
	}
}

func printDoubts(term *terminal, doubts []state.Doubt) {
	for _, doubt := range doubts {
		term.printf("In doubt: %s: %s.\n", doubt.Address, doubt.Reason)
		if doubt.Command != "" {
			term.printf("  If it exists: %s\n", doubt.Command)
		}
	}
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

func spellLabels(labels map[string]string) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, name+"="+labels[name])
	}
	return strings.Join(pairs, ", ")
}

// printStandings lists the instances that are not applied as Consul has them.
func printStandings(term *terminal, standings []state.Standing) {
	const most = 50
	if len(standings) == 0 {
		return
	}
	rows := [][]string{{"INSTANCE", "SERVICE", "ADDRESS", "ON DEVICE", "STANDING", "UNTIL", "WHY"}}
	for _, s := range standings[:min(len(standings), most)] {
		rows = append(rows, []string{s.ID, s.Service, s.Endpoint, string(s.OnDevice), string(s.Kind), relative(s.Until), s.Reason})
	}
	_ = term.table(rows) // the next write meets the same error
	if len(standings) > most {
		term.printf("There are %d more; -json lists all.\n", len(standings)-most)
	}
	term.printf("\n")
}
