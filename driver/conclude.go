package driver

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/internal/consul"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// concludeLimit bounds each wait for Consul once Terraform has ended.
const concludeLimit = 30 * time.Second

// conclude learns what it can from an apply that has ended with result. That
// goes on during a stop, so it is bound only by the lock. Where work may be lost,
// it marks the journal as Reported, and the next run recovers as after a crash.
func (r *run) conclude(req Request, steps *recorder, report engine.Report, result error, out *Outcome) error {
	journal := r.ledger.Journal
	progress := recovery.Tally(r.subject, journal.Entries)
	out.Started, out.Counts, out.Changes, out.Unfinished = progress.Started, progress.Counts, progress.Changes, progress.Unfinished
	out.FlakyReads = result != nil && !out.Started && report.Reads > 0
	out.Accepted, out.Failed = report.Accepted, addressesOf(report)
	result = recovery.ExplainExisting(r.subject, result, report.Failures, r.ledger.Orphans, time.Now())
	result = recovery.ExplainOrder(result, journal.Entries)
	journal.Entries = recovery.WithEndings(journal.Entries, report.Failures, report.Interrupted)
	refreshed := !req.SkipRefresh && (result == nil || out.Started)
	r.ledger.Stale = r.ledger.Stale && !refreshed || recovery.Unanswered(journal.Entries)
	r.ledger.Inherited = r.ledger.Inherited && result != nil && !out.Counts.Any()
	r.ledger.Owed = recovery.Owe(r.ledger.Owed, recovery.Attempt{Entries: journal.Entries, Refreshed: refreshed, Raced: steps.raced, Actions: report.Actions})

	if r.dir.SecureErrored() {
		journal.Reported = true
		return r.errored(result)
	}
	if err := r.readBack(result == nil, out); err != nil {
		journal.Reported = out.Started || report.Killed
		return errors.Join(result, err)
	}
	switch {
	case result == nil:
		out.Settled = append(out.Settled, recovery.Recreated(r.subject, r.ledger.Orphans, r.state.current)...)
		r.ledger.Taints, r.ledger.Orphans = nil, nil
	case r.leftWork(report):
		journal.Reported = true
		if log := r.calls.log.Load(); log == nil || log.InDoubt() { // or else the kept answers make all good
			out.InDoubt = append(out.InDoubt, recovery.Doubts(r.subject, journal.Entries, r.state.current)...)
		}
	default:
		failed := recovery.FailedRun{
			Journal: *journal, State: r.state.current, InputDigest: req.InputDigest, Provisioned: r.dir.Provisioned(),
			Interrupted: report.Interrupted, Failures: report.Failures, Provisioning: steps.provisioning,
		}
		r.ledger.Taints = recovery.Taints(r.subject, r.ledger.Taints, failed, time.Now())
		r.ledger.Orphans = recovery.Orphans(r.ledger.Orphans, failed, r.ledger.runID)
	}
	return result
}

func (r *run) errored(result error) error {
	return failure.New(failure.BackendUnreachable, "%s could not save its state, and left it in %s", r.terraform.Engine.Binary.Name, r.dir.ErroredFile()).
		With("%v", result).Advise("Nothing is applied until that file is in the backend. Lockstep pushes it if nobody else has written.")
}

// readBack reads the state that the apply has left.
func (r *run) readBack(succeeded bool, out *Outcome) error {
	ctx, cancel := context.WithTimeout(r.lock.alive, concludeLimit)
	defer cancel()
	before := r.state.current
	err := consul.Persist(ctx, func() error { return r.state.reread(ctx) })
	if err == nil && succeeded {
		err = consul.Persist(ctx, func() error { return r.backend.ConfirmSaved(ctx, before, out.Counts.Any()) })
	}
	return err
}

// leftWork reports whether a failed apply may have done something that the state does not show.
func (r *run) leftWork(report engine.Report) bool {
	entries, current, log := r.ledger.Journal.Entries, r.state.current, r.calls.log.Load()
	switch {
	case report.Killed, recovery.Unsaved(entries, current):
		return true
	case log != nil:
		return log.InDoubt() || log.Unsaved(current)
	case report.Interrupted, recovery.ProviderDied(report.Failures):
		return len(recovery.Doubts(r.subject, entries, current)) > 0
	}
	return false
}

// closeJournal ends an apply's journal and deletes its answers, unless the next run needs them.
func (r *run) closeJournal(result error) {
	mayHaveLeftLock := r.terraform.Killed() || recovery.LeftLock(result)
	switch log := r.calls.log.Swap(nil); {
	case log == nil:
	case r.ledger.Journal.Reported || mayHaveLeftLock:
		_ = log.Seal() // without it, the next run goes by the journal
	default:
		ctx, cancel := context.WithTimeout(r.lock.alive, concludeLimit)
		defer cancel()
		r.tidy(log.Discard(ctx))
	}
	r.ledger.Unread = r.calls.stillUnread()
	r.ledger.closeJournal(mayHaveLeftLock)
}
