package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/lockstep-sync/lockstep/api"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file turns values into short texts.

const clockTime = "2006-01-02 15:04:05 MST"

func shortCounts(c state.Counts) string {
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

// relativeTime says how far a time is from now, and nothing for the zero time.
func relativeTime(t time.Time) string {
	switch age := time.Since(t).Round(time.Second); {
	case t.IsZero():
		return ""
	case age < 0:
		return "in " + (-age).String()
	default:
		return age.String() + " ago"
	}
}

func formatLabels(labels map[string]string) string { return strings.Join(api.LabelPairs(labels), ", ") }

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// pluralIs gives "1 run is" or "2 runs are".
func pluralIs(n int, noun string) string {
	if n == 1 {
		return plural(n, noun) + " is"
	}
	return plural(n, noun) + " are"
}

func indented(lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString("  " + line + "\n")
	}
	return text.String()
}

// truncateList cuts a long list short, and says so in its last entry.
func truncateList(lines []string) []string {
	const limit = 20
	if len(lines) <= limit {
		return lines
	}
	return append(lines[:limit:limit], fmt.Sprintf("and %d more", len(lines)-limit))
}
