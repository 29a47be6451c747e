package driver

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/planfile"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// concludeLimit bounds each wait for Consul once Terraform has ended.
const concludeLimit = 30 * time.Second

// conclude brings the ledger and the result up to date with an apply that has ended. That
// goes on during a stop, so it is bound only by the lock. Where work may be lost,
// it marks the journal as Reported, and the next run recovers as after a crash.
func (w *Workspace) conclude(ended endedApply, out *workspace.Result) error {
	journal := w.ledger.Journal
	result := w.noteProgress(ended, out)
	defer func() {
		isTainted := func(address string) bool { return w.state.current.Objects[address].Tainted }
		out.Failure.Unaccounted = journal.Reported || slices.ContainsFunc(out.Failure.Unfinished, isTainted)
	}()
	if w.dir.SecureErrored() {
		journal.Reported = true
		return w.stateNotSaved(result)
	}
	if err := w.readBack(result == nil, out); err != nil {
		journal.Reported = journal.Reported || out.Started || ended.report.Killed
		return errors.Join(result, err)
	}
	w.noteCreates(journal.Entries, time.Now())
	if result != nil {
		w.noteFailedApply(ended, out)
		return result
	}
	out.Settled = append(out.Settled, recovery.Recreated(w.subject, w.ledger.Orphans, w.state.current)...)
	maps.DeleteFunc(w.ledger.Taints, func(address string, _ state.Taint) bool { return !slices.Contains(out.Withheld, address) })
	w.ledger.Orphans = recovery.KeepDoubts(w.ledger.Orphans, w.state.current)
	return nil
}

// noteProgress records how far an apply got, which needs no state. It returns the apply's error, with any cause that it can name.
func (w *Workspace) noteProgress(ended endedApply, out *workspace.Result) error {
	journal, report, result := w.ledger.Journal, ended.report, ended.err
	seen := journal.Entries
	if result != nil {
		journal.Entries = recovery.WithCalls(w.subject, recovery.WithFailures(seen, report.Failures, report.Interrupted, report.Killed), ended.kept.Calls)
	}
	progress := recovery.Tally(w.subject, journal.Entries)
	out.Started, out.Counts, out.Changes = recovery.Tally(w.subject, seen).Started || progress.Started, progress.Counts, progress.Changes
	if result != nil {
		out.Failure = planfile.FailureOf(report, out.Started)
		out.Failure.Unfinished = progress.Unfinished
	}
	result = recovery.ExplainExisting(w.subject, result, report.Failures, w.ledger.Orphans, time.Now())
	result = recovery.ExplainOrder(result, seen)
	refreshed := ended.readsAll && (result == nil || out.Started)
	w.ledger.Stale = w.ledger.Stale && !refreshed || recovery.Unanswered(journal.Entries)
	if refreshed {
		w.ledger.Restored = time.Time{}
	}
	w.ledger.Inherited = w.ledger.Inherited && result != nil && !out.Counts.Any()
	w.ledger.OutputsKept = w.ledger.OutputsKept || result == nil && !out.Scoped && len(out.Withheld) == 0
	w.ledger.FollowUp = recovery.NextFollowUp(w.ledger.FollowUp, recovery.Attempt{Entries: journal.Entries, Refreshed: refreshed, Raced: ended.steps.raced, Actions: report.Actions})
	return result
}

// noteFailedApply records what a failed apply has left tainted or in doubt, once its state has been read back.
func (w *Workspace) noteFailedApply(ended endedApply, out *workspace.Result) {
	journal, report := w.ledger.Journal, ended.report
	// This only looks for work that the state lacks. The next run would find the same, and is the one to write it.
	restored, err := recovery.Restore(w.subject, w.state.current, ended.kept, journal.Entries)
	doubts := restored.Doubts(w.subject, journal.Entries)
	journal.Reported = report.Killed || err != nil || restored.Changed || len(doubts) > 0
	if journal.Reported {
		out.InDoubt = append(out.InDoubt, doubts...)
		return
	}
	failed := recovery.FailedRun{
		Journal: *journal, State: w.state.current, InputDigest: w.inputDigest, Provisioned: w.dir.Provisioned(),
		Interrupted: report.Interrupted, Failures: report.Failures, Provisioning: ended.steps.provisioning,
	}
	w.ledger.Taints = recovery.Taints(w.subject, w.ledger.Taints, failed, time.Now())
	w.ledger.Orphans = recovery.Orphans(w.ledger.Orphans, failed, w.ledger.runID)
}

func (w *Workspace) stateNotSaved(result error) error {
	return failure.New(failure.BackendUnreachable, "%s could not save its state, and left it in %s", w.terraform.Engine.Binary.Name, w.dir.ErroredFile()).
		With("%v", result).Advise("Nothing is applied until that file is in the backend. Lockstep pushes it if nobody else has written.")
}

// readBack reads the state that the apply has left.
func (w *Workspace) readBack(succeeded bool, out *workspace.Result) error {
	ctx, cancel := context.WithTimeout(w.lock.alive, concludeLimit)
	defer cancel()
	before := w.state.current
	err := consul.RetryDuringOutage(ctx, func() error { return w.state.reread(ctx) })
	if err == nil && succeeded {
		err = consul.RetryDuringOutage(ctx, func() error { return w.backend.ConfirmSaved(ctx, before, out.Counts.Any()) })
	}
	return err
}

// closeJournal ends an apply's journal and deletes its answers, unless the next run needs them.
func (w *Workspace) closeJournal() {
	journal := w.ledger.Journal
	journal.Reported = journal.Reported || w.terraform.EndedUncleanly() // so it may have left the backend's lock
	log := w.answerLog
	w.answerLog = nil
	switch {
	case log == nil:
	case journal.Reported:
		_ = log.Rewrite() // without it, the next run has only the journal
	default:
		ctx, cancel := context.WithTimeout(w.lock.alive, concludeLimit)
		defer cancel()
		w.warnIfNotCleanedUp(log.Discard(ctx))
	}
	w.ledger.Unread = w.recent.Unread()
	w.ledger.closeJournal()
}
