package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-sync/lockstep/controller"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file writes what -inspect has found as a comment for a pull request. Only names of tasks,
// which are plain, stand outside a block of code, so no text from Consul or a device is read as markup.

const (
	// markdownLimit leaves room for the last line within the 65,536 characters that GitHub takes.
	markdownLimit = 60_000
	// planLimit is the most that one task's plan may take of that.
	planLimit = 12_000
	maxRows   = 100

	markdownOfFailure = "### Lockstep: the preview has failed\n\nIts output says why.\n"
)

// markdownOf puts the worst first: what fails, and then what destroys most. Plans come last, as far as there is room.
func markdownOf(inspection controller.Inspection) string {
	reports := slices.DeleteFunc(slices.Clone(inspection.Reports), isUneventful)
	slices.SortStableFunc(reports, func(a, b controller.Report) int {
		return cmp.Or(cmp.Compare(oneIf(hasFailed(b)), oneIf(hasFailed(a))), cmp.Compare(b.Counts.Lost(), a.Counts.Lost()))
	})
	sections := []string{"### Lockstep: " + headlineOf(inspection) + "\n", tableOf(reports, len(inspection.Reports))}
	for _, left := range inspection.LeftBehind {
		sections = append(sections, fenced(fmt.Sprintf("%s %s:\n%s", left.State, describeLeftBehind(left), indented(truncateList(left.Resources)))))
	}
	for _, r := range reports {
		if notes := notesOf(r); notes != "" {
			sections = append(sections, fmt.Sprintf("#### `%s`\n\n%s", r.Task, fenced(notes)))
		}
	}
	for _, r := range reports {
		if r.Plan != nil && r.Plan.HasChanges() {
			sections = append(sections, fmt.Sprintf("<details><summary>The plan of <code>%s</code></summary>\n\n%s\n</details>\n", r.Task, fenced(r.Plan.Text)))
		}
	}

	var text strings.Builder
	for i, section := range sections {
		if text.Len()+len(section) > markdownLimit {
			fmt.Fprintf(&text, "There is no room here for %s. The preview's output has all.\n", plural(len(sections)-i, "more section"))
			break
		}
		if section != "" {
			text.WriteString(section + "\n")
		}
	}
	return strings.TrimRight(text.String(), "\n") + "\n"
}

func isUneventful(r controller.Report) bool {
	return !r.HasChanges() && obstacleOf(r) == "" && len(r.Instances) == 0
}

func oneIf(is bool) int {
	if is {
		return 1
	}
	return 0
}

func headlineOf(inspection controller.Inspection) string {
	var sum state.Counts
	var failing, changing, removed int
	for _, r := range inspection.Reports {
		sum, failing, changing = sum.Plus(r.Counts), failing+oneIf(hasFailed(r)), changing+oneIf(r.HasChanges())
	}
	for _, left := range inspection.LeftBehind {
		removed += oneIf(left.Removed)
	}
	var parts []string
	for _, part := range []struct {
		count      int
		noun, says string
	}{
		{failing, "task", "can't be planned"}, {changing, "task", "would change"}, {removed, "task", "would be removed"},
		{sum.Destroy, "resource", "would be destroyed"}, {sum.Forget, "resource", "would be forgotten"},
	} {
		if part.count > 0 {
			parts = append(parts, plural(part.count, part.noun)+" "+part.says)
		}
	}
	headline := cmp.Or(strings.Join(parts, ", "), "nothing would change")
	if others := len(inspection.LeftBehind) - removed; others > 0 { // a new runner can't tell that this change removes their tasks
		headline += ", but no task keeps " + plural(others, "state") + " in step"
	}
	return headline
}

func tableOf(reports []controller.Report, tasks int) string {
	if len(reports) == 0 {
		return ""
	}
	table := "| task | would change | but |\n|---|---|---|\n"
	for _, r := range reports[:min(len(reports), maxRows)] {
		table += fmt.Sprintf("| `%s` | `%s` | %s |\n", r.Task, wouldChange(r), obstacleOf(r))
	}
	if more := len(reports) - maxRows; more > 0 {
		table += fmt.Sprintf("| and %d more | | |\n", more)
	}
	if rest := tasks - len(reports); rest > 0 {
		table += fmt.Sprintf("\n%s would stay as before.\n", plural(rest, "other task"))
	}
	return table
}

// notesOf has all of a report that nobody should have to unfold a plan for.
func notesOf(r controller.Report) string {
	var notes strings.Builder
	note := func(lead string, lines ...string) {
		if len(lines) > 0 {
			fmt.Fprintf(&notes, "%s:\n%s", lead, indented(truncateList(lines)))
		}
	}
	note("It can't be planned", linesOf(r.Error)...)
	note("It would be kept back", linesOf(r.KeptBack)...)
	if r.Plan != nil {
		note("It would be held", linesOf(r.Plan.WouldHold)...)
	}
	var lost, waiting []string
	for _, change := range r.Changes {
		if change.Action == state.Delete || change.Action == state.Replace || change.Action == state.Forget {
			lost = append(lost, fmt.Sprintf("%s %s", change.Action, change.Address))
		}
	}
	note("It takes away", lost...)
	note("Besides its plan", r.Also...)
	for _, s := range r.Instances {
		waiting = append(waiting, fmt.Sprintf("%s of %s is %s: %s", s.ID, s.Service, s.Kind, s.Reason))
	}
	note("It has yet to follow Consul with", waiting...)
	return notes.String()
}

func linesOf(err *failure.Error) []string {
	if err == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Concat([]string{err.Message, err.Advice}, err.Evidence), func(line string) bool { return line == "" })
}

// fenced returns a block of code that its text can't end.
func fenced(text string) string {
	if len(text) > planLimit {
		text = strings.ToValidUTF8(text[:planLimit], "") + "\n[cut short]"
	}
	fence := "```"
	for strings.Contains(text, fence) {
		fence += fence
	}
	return fence + "text\n" + strings.TrimRight(printable(text), "\n") + "\n" + fence + "\n"
}
