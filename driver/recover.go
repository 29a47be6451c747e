package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/internal/workdir"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// recover clears up what earlier runs left behind. A journal in the ledger is
// that of a run that died, or that could not clear up after its Terraform.
func (r *run) recover(ctx context.Context, req Request, out *Outcome) error {
	journal := r.ledger.Journal
	if journal != nil && !r.backend.Direct() {
		if err := r.releaseDeadLock(ctx, *journal); err != nil {
			return err
		}
	}
	chosen, err := r.state.settle(ctx)
	out.ConflictSettled = out.ConflictSettled || chosen
	if err != nil {
		return err
	}
	out.Settled = append(out.Settled, recovery.Imported(r.subject, r.ledger.Orphans, r.state.current)...)
	if journal == nil {
		return nil
	}

	dead := deadRun{FailedRun: recovery.FailedRun{Journal: *journal, InputDigest: req.InputDigest, Provisioned: r.dir.Provisioned(), Died: true}, made: map[recovery.Identity]bool{}}
	dead.named = recovery.Doubts(r.subject, journal.Entries, r.state.current)
	r.ledger.Stale = true // its updates and deletes may not have reached the state
	if err := r.replay(ctx, req, &dead); err != nil {
		return err
	}
	if err := r.adoptInDoubt(ctx, req, &dead, out); err != nil {
		return err
	}
	if _, err := r.prepare(ctx, workdir.Input(req.Input)); err != nil { // in place of the dead run's input
		return err
	}
	doubts, err := r.noteLeftovers(ctx, dead)
	if err != nil {
		return err
	}

	if journal.Reported {
		out.InDoubt, out.Settled = append(out.InDoubt, doubts...), append(out.Settled, recovery.Settled(dead.named, doubts)...)
	} else {
		record := recovery.DeadRun(r.subject, dead.Journal, r.state.current, doubts)
		record.Error = r.redactor.Error(record.Error)
		if err := req.Recovered(record); err != nil {
			return err
		}
	}
	r.ledger.Journal, r.ledger.Unread = nil, r.calls.stillUnread()
	if err := r.ledger.save(ctx); err != nil {
		return err
	}
	r.tidy(r.answers().Delete(ctx))
	r.tidy(r.backend.Sweep(ctx))
	if i := slices.IndexFunc(doubts, func(doubt state.Doubt) bool { return doubt.Action == state.Create }); req.Destroy && i >= 0 {
		return failure.New(failure.ApprovalRequired, "an interrupted run may have made objects that a destroy would leave behind, such as %s", doubts[i].Address).
			Advise("See to what `lockstep task show %s` names as in doubt, and ask for the destroy again.", r.task.Name)
	}
	return nil
}

// maxSetbacks is how often a recovery waits for an error of some class to pass. The dead run's input may name
// something that is gone for good, and -once makes only three attempts at an error of no known kind.
var maxSetbacks = map[failure.Class]int{failure.Transient: 3, failure.Unknown: 2}

// mustWait reports whether a step of a recovery is to be tried again by the next attempt.
func (r *run) mustWait(ctx context.Context, err error) bool {
	switch code := failure.CodeOf(err); {
	case ctx.Err() != nil, len(r.hosting.damaged) > 0, code.IsOutage(), code == failure.BackendUnreachable, code == failure.LockHeld, code == failure.HostError:
		return true
	case r.ledger.Journal.Setbacks >= maxSetbacks[code.Class()]:
		return false
	}
	r.ledger.Journal.Setbacks++
	_ = r.ledger.save(ctx) // or else it is tried once more
	return true
}

// isStuckAnyway reports whether today's input can't be planned either, as in a long outage of the device. To wait then costs nothing.
func (r *run) isStuckAnyway(ctx context.Context, req Request) bool {
	_, err := r.prepare(ctx, workdir.Input(req.Input))
	if err == nil {
		_, _, err = r.planner.save(ctx, req.planOptions())
	}
	return err != nil && failure.CodeOf(err).Class() != failure.Permanent
}

// deadRun is what is known of one, as recovery goes on.
type deadRun struct {
	recovery.FailedRun
	named    []state.Doubt              // by the run itself, if it outlived its Terraform
	made     map[recovery.Identity]bool // the objects that are certainly its work
	unplaced []state.Doubt              // objects that it made, at addresses that are not known
	sought   []recovery.Import          // its creates whose objects were looked for in vain
}

// noteLeftovers puts into the ledger what the dead run has left tainted or in doubt.
func (r *run) noteLeftovers(ctx context.Context, dead deadRun) ([]state.Doubt, error) {
	entries := dead.Journal.Entries
	doubts := recovery.WithUnplaced(recovery.Doubts(r.subject, entries, r.state.current), dead.unplaced)
	if addresses, more := recovery.Unprovisioned(r.subject, entries, r.state.current, dead.Provisioned); len(addresses) > 0 {
		if err := r.state.setTainted(ctx, addresses, true); err != nil {
			return nil, err
		}
		doubts = append(doubts, more...)
	}
	dead.State = r.state.current
	r.ledger.Taints = recovery.Taints(r.subject, r.ledger.Taints, dead.FailedRun, time.Now())
	r.ledger.Orphans = recovery.WithGuesses(r.subject, recovery.Orphans(r.ledger.Orphans, dead.FailedRun, r.ledger.runID), dead.sought, dead.Journal.RunID, time.Now())
	return doubts, nil
}

// adoptInDoubt imports the objects that the dead run was creating, if they can be
// found. That one is absent is believed only once its API has had time to show it.
func (r *run) adoptInDoubt(ctx context.Context, req Request, dead *deadRun, out *Outcome) error {
	if !r.terraform.Engine.Binary.AtLeast(importsSince) {
		return nil
	}
	before, shown := r.state.current, dead.Journal.Updated.Add(maxLag)
	early := time.Now().Before(shown)
	err := r.search(ctx, req, dead, out)
	if err == nil && early && slices.ContainsFunc(dead.sought, func(i recovery.Import) bool { return i.Absent && i.Sure || i.Lagging }) {
		wait.Sleep(ctx, min(time.Until(shown), maxLag)) // another host's clock may be ahead
		earlier := dead.sought
		err = r.search(ctx, req, dead, out)
		dead.sought = recovery.AsSureAs(earlier, dead.sought)
	}
	dead.Journal.Entries = recovery.AfterSearch(r.subject, dead.Journal.Entries, dead.sought, before, r.state.current)
	return err
}

// search imports those that it finds just as they were planned, and notes the others in dead.sought.
func (r *run) search(ctx context.Context, req Request, dead *deadRun, out *Outcome) error {
	dead.sought = nil
	inFlight := recovery.InFlight(dead.Journal.Entries, r.state.current)
	if len(inFlight) == 0 {
		return nil
	}
	defer r.dir.RemovePlans()
	im := r.importer(recovery.Seeker{Rules: r.task.Adopt, InFlight: inFlight, Made: dead.made, State: r.state.current})
	im.before = r.resumeJournal
	plan, err := im.planAlone(ctx)
	if err != nil && (r.mustWait(ctx, err) || r.isStuckAnyway(ctx, req)) {
		return err
	} else if err != nil {
		r.output.note(hclog.Warn, "the objects that are in doubt could not be looked for: %v", r.redactor.String(err.Error()))
		return nil
	}
	if plan != nil {
		if err := r.resumeJournal(ctx); err != nil {
			return err
		}
		_, result := r.terraform.Apply(ctx, plan.applyOptions())
		if err := r.state.reread(ctx); err != nil {
			return err
		}
		r.noteAdopted(plan, nil, out)
		if result != nil {
			return result
		}
	}
	dead.sought = recovery.Confirm(im.found, im.missed)
	return nil
}

// resumeJournal comes before each command of a recovery. If that dies with the
// lock of a backend such as S3, the next run knows the lock for Lockstep's.
func (r *run) resumeJournal(ctx context.Context) error {
	if r.backend.Direct() {
		return nil
	}
	r.ledger.Journal.Resumed, r.ledger.Journal.ResumedBy = time.Now(), who()
	return r.ledger.save(ctx)
}

// releaseDeadLock frees the backend's own lock, if the journal's run left it.
func (r *run) releaseDeadLock(ctx context.Context, journal state.Journal) error {
	err := r.terraform.TryLock(ctx)
	held, locked := recovery.LockIn(err)
	if !locked || !held.IsDead(journal, r.lock.lease != nil) {
		return err
	}
	r.output.note(hclog.Warn, "releasing the %s lock %s, which the dead run %s left", r.backendType, held.ID, journal.RunID)
	return r.terraform.ForceUnlock(ctx, held.ID)
}

// tidy reports a failure to delete what is no longer needed. That fails no run.
func (r *run) tidy(err error) {
	if err != nil {
		r.output.log.Warn("what a run left behind could not be deleted", "error", err)
	}
}
