package recovery

import (
	"slices"

	"github.com/lockstep-sync/lockstep/driver/internal/object"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file reads a run's journal, and completes it from what else is known.

// Progress is how far a run got.
type Progress struct {
	Started    bool // it began to change resources
	Counts     state.Counts
	Changes    []state.Change // the first of those that it finished
	Unfinished []string       // the addresses of the rest
}

// Tally sums up a journal.
func Tally(task Task, entries []state.JournalEntry) Progress {
	var p Progress
	listed := map[string]int{}
	for _, entry := range entries {
		p.Started = p.Started || entry.Step != state.StepPlanned
		if entry.Step != state.StepDone {
			p.Unfinished = append(p.Unfinished, entry.Address)
			continue
		}
		p.Counts.Count(entry.Action)
		if i, twice := listed[entry.Address]; twice {
			p.Changes[i].Action = state.Replace
		} else if len(p.Changes) < state.MaxChanges {
			listed[entry.Address] = len(p.Changes)
			p.Changes = append(p.Changes, state.Change{Address: task.Mask(entry.Address), Action: entry.Action})
		}
	}
	return p
}

// WithFailures says what each error means for its step, in case it falls to the
// next run to go on from the journal.
func WithFailures(entries []state.JournalEntry, failures []*failure.Error, interrupted, killed bool) []state.JournalEntry {
	entries = slices.Clone(entries)
	for i, entry := range entries {
		if entry.Step == state.StepStarted && !interrupted && !killed { // an old engine prints nothing as a call fails
			entries[i].Step = state.StepErrored
		}
		if entries[i].Step != state.StepErrored {
			continue
		}
		own := failuresAt(failures, entry.Address)
		says := func(words string) bool {
			return slices.ContainsFunc(own, func(e *failure.Error) bool { return Mentions(e, words) })
		}
		switch {
		case says(NotSent):
			entries[i].Step = state.StepPlanned
		case providerDied(own), len(own) == 0 && providerDied(failures), interrupted && says("context canceled"): // the device gave no answer
			entries[i].Step = state.StepStarted
		default:
			entries[i].EndedBadly = slices.ContainsFunc(own, func(e *failure.Error) bool { return e.Code.Class() != failure.Transient })
		}
	}
	return entries
}

// Unanswered reports whether an update or a delete was begun and never ended. Only a refresh shows how far it got.
func Unanswered(entries []state.JournalEntry) bool {
	return slices.ContainsFunc(entries, func(e state.JournalEntry) bool { return e.Action != state.Create && e.Step == state.StepStarted })
}

// WithCalls returns the journal that a run would have written, had Terraform seen every answer.
func WithCalls(task Task, entries []state.JournalEntry, calls []Call) []state.JournalEntry {
	entries, index := slices.Clone(entries), map[state.Change]int{}
	for i, entry := range entries {
		index[state.Change{Address: entry.Address, Action: entry.Action}] = i
	}
	for _, call := range calls {
		if call.Address == "" {
			continue
		}
		i, known := index[state.Change{Address: call.Address, Action: call.Action}]
		if !known {
			i, entries = len(entries), append(entries, state.JournalEntry{Address: call.Address, Action: call.Action})
		}
		entry := &entries[i]
		entry.Sent = string(call.Planned)
		if call.Made() {
			entry.ID = task.Mask(object.FromJSON(call.Attributes).ID)
		}
		switch {
		case call.Answered.IsZero() && entry.Step != state.StepDone && entry.Step != state.StepProvisioning:
			entry.Step = state.StepStarted
		case entry.Step == state.StepDone, entry.Step == state.StepErrored, call.Answered.IsZero(): // Terraform knew more
		case slices.ContainsFunc(call.Errors, isRefusal), call.Action == state.Create && !call.Made() && len(call.Errors) == 0:
			entry.Step = state.StepPlanned
		case len(call.Errors) > 0:
			entry.Step = state.StepErrored
		case call.Made() && call.Resource.Provisioned && !call.Finished:
			entry.Step = state.StepProvisioning
		default:
			entry.Step = state.StepDone
		}
	}
	return entries
}

func isRefusal(d Diagnostic) bool { return d.Summary == NotSent }
