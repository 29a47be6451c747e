package driver

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// conclude learns what it can from an apply that has ended. That goes on during
// a stop, so it is bound only by the lock.
func (l *Locked) conclude(r Request, journal *recorder, report *report, result error, out *Outcome) error {
	entries := journal.all()
	out.tally(entries, l.redactor.String)
	out.FlakyReads = result != nil && !out.Started && report.reads > 0
	result = l.explainExisting(result, report)
	for i, entry := range l.ledger.Journal.Entries { // in case it falls to the next run to note the taints
		l.ledger.Journal.Entries[i].EndedBadly = entry.Step == state.StepErrored && slices.ContainsFunc(report.failures, func(e *failure.Error) bool {
			return concerns(e, entry.Address) && e.Code.Class() != failure.Transient
		})
	}

	if l.secureErrored() {
		l.ledger.Journal.Reported = true
		return failure.New(failure.BackendUnreachable, "%s could not save its state, and left it in %s", l.engine.Name, l.path(erroredFile)).
			With("%v", result).Advise("Nothing is applied until that file is in the backend. Lockstep pushes it if nobody else has written.")
	}
	ctx, cancel := context.WithTimeout(l.alive, stateLimit)
	defer cancel()
	before := l.current
	err := consul.Persist(ctx, func() error { return l.rereadState(ctx) })
	if err == nil && result == nil {
		err = consul.Persist(ctx, func() error { return l.confirmState(ctx, before, out.Counts.Any()) })
	}
	if err != nil || l.killed {
		// The next run clears up, as it would after a crash.
		l.ledger.Journal.Reported = out.Started || l.killed
		if err == nil {
			out.InDoubt = append(out.InDoubt, l.doubts(entries)...)
		}
		return errors.Join(result, err)
	}

	if result == nil {
		l.ledger.Taints, l.ledger.Orphans = nil, nil
		return nil
	}
	l.noteTaints(entries, journal.provisioned, report, r.InputDigest)
	l.noteOrphans(l.ledger.Journal, report.failures)
	if report.interrupted {
		out.InDoubt = append(out.InDoubt, l.doubts(entries)...)
	}
	return result
}

// closeJournal ends the journal, unless the next run has to go through it.
func (l *Locked) closeJournal(result error) {
	if l.ledger.Journal.Reported = l.ledger.Journal.Reported || l.killed || mentions(result, unlockFailed); !l.ledger.Journal.Reported {
		l.ledger.Journal = nil
	}
	ctx, cancel := context.WithTimeout(l.alive, stateLimit)
	defer cancel()
	if err := consul.Persist(ctx, func() error { return l.saveLedger(ctx) }); err != nil {
		l.logger().Warn("the end of the journal did not reach Consul", "error", err)
	}
}

var unlockFailed = regexp.MustCompile(`(?i)releasing the state lock`)

func (out *Outcome) tally(entries []state.JournalEntry, mask func(string) string) {
	listed := map[string]int{}
	for _, entry := range entries {
		out.Started = out.Started || entry.Step != state.StepPlanned
		if entry.Step != state.StepDone {
			continue
		}
		out.Counts.Count(entry.Action)
		if i, twice := listed[entry.Address]; twice {
			out.Changes[i].Action = state.Replace
		} else if len(out.Changes) < state.MaxChanges {
			listed[entry.Address] = len(out.Changes)
			out.Changes = append(out.Changes, state.Change{Address: mask(entry.Address), Action: entry.Action})
		}
	}
}
