package main

import (
	"fmt"
	"time"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func brief(c state.Counts) string {
	if !c.Any() {
		return "none"
	}
	return fmt.Sprintf("+%d ~%d -%d", c.Add, c.Change, c.Destroy)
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

// printRun says how a run that was waited for ended. Anything but a success is an error.
func printRun(term *terminal, run state.Run) error {
	printDoubts(term, run.InDoubt)
	if run.Error != nil {
		return fmt.Errorf("the run of task %q ended as %s: %w", run.Task, run.Result, run.Error)
	}
	term.printf("Task %q ran in %s: %s.\n", run.Task, run.End.Sub(run.Start).Round(10*time.Millisecond), run.Counts)
	return nil
}
