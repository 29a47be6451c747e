package driver

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/lockstep-sync/lockstep/driver/internal/engine"
	"github.com/lockstep-sync/lockstep/driver/internal/recovery"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/wait"
	"github.com/lockstep-sync/lockstep/state"
)

// repairing returns the workspace whose dead run Open has found.
func (w *Workspace) repairing(spec workspace.Spec) (*Workspace, workspace.Spec) {
	if w.former == nil {
		return w, spec
	}
	spec.Task = w.former.task
	return w.former, spec
}

// Repair brings a dead run's work into the state, and notes what it has left tainted or in doubt.
// It sends no change to a device. The run counts as dead until EndRepair, so that its record can be stored first.
func (w *Workspace) Repair(ctx context.Context, spec workspace.Spec) (repaired workspace.Repaired, _ workspace.Result, _ error) {
	target, spec := w.repairing(spec)
	out, err := target.step(ctx, func(ctx context.Context, out *workspace.Result) (err error) {
		defer target.hosting.end()
		repaired, err = target.repair(ctx, spec, out)
		return err
	})
	if repaired.Run != nil {
		repaired.Run.Task = w.task.Name
	}
	if target != w {
		out.StateVersion = nil
	}
	return repaired, out, err
}

func (w *Workspace) repair(ctx context.Context, spec workspace.Spec, out *workspace.Result) (repaired workspace.Repaired, err error) {
	journal := w.ledger.Journal
	dead := deadRun{FailedRun: recovery.FailedRun{Journal: *journal, InputDigest: w.inputDigest, Provisioned: w.dir.Provisioned(), Died: true}, made: map[recovery.Identity]bool{}}
	dead.named = recovery.Doubts(w.subject, journal.Entries, w.state.current)
	w.ledger.Stale = true // its updates and deletes may not have reached the state
	w.hosting.forPlansOnly(false)
	if err := w.render(ctx, spec, out); err != nil {
		return repaired, err
	}
	if err := w.replay(ctx, spec, &dead, out); err != nil {
		return repaired, err
	}
	if err := w.adoptInDoubt(ctx, spec, &dead, out); err != nil {
		return repaired, err
	}
	if err := w.render(ctx, spec, out); err != nil { // in place of the dead run's input
		return repaired, err
	}
	if repaired.Doubts, err = w.noteLeftovers(ctx, dead); err != nil {
		return repaired, err
	}

	if journal.Reported {
		out.InDoubt, out.Settled = append(out.InDoubt, repaired.Doubts...), append(out.Settled, recovery.Settled(dead.named, repaired.Doubts)...)
	} else {
		repaired.Run = new(recovery.DeadRun(w.subject, dead.Journal, w.state.current, repaired.Doubts))
		repaired.Run.Error = w.redactor.Error(repaired.Run.Error)
	}
	return repaired, nil
}

// EndRepair deletes the dead run's journal and answers.
func (w *Workspace) EndRepair(ctx context.Context) error {
	w, _ = w.repairing(workspace.Spec{})
	return w.whileLocked(ctx, func(ctx context.Context) error {
		w.ledger.Journal, w.ledger.Unread = nil, w.calls.stillUnread()
		if err := w.ledger.save(ctx); err != nil {
			return err
		}
		w.tidy(w.answers().Delete(ctx))
		w.tidy(w.backend.Sweep(ctx))
		return nil
	})
}

// maxSetbacks is how often a recovery waits for an error of some class to pass. The dead run's input may name
// something that is gone for good, and -once makes only three attempts at an error of no known kind.
var maxSetbacks = map[failure.Class]int{failure.Transient: 3, failure.Unknown: 2}

// mustWait reports whether a step of a recovery is to be tried again by the next attempt.
func (w *Workspace) mustWait(ctx context.Context, err error) bool {
	switch code := failure.CodeOf(err); {
	case ctx.Err() != nil, len(w.hosting.damaged) > 0, code.IsOutage(), code == failure.BackendUnreachable, code == failure.LockHeld, code == failure.HostError:
		return true
	case w.ledger.Journal.Setbacks >= maxSetbacks[code.Class()]:
		return false
	}
	w.ledger.Journal.Setbacks++
	_ = w.ledger.save(ctx) // or else it is tried once more
	return true
}

// isStuckAnyway reports whether today's input can't be planned either, as in a long outage of the device. To wait then costs nothing.
func (w *Workspace) isStuckAnyway(ctx context.Context, spec workspace.Spec, out *workspace.Result) bool {
	w.hosting.end()
	err := w.render(ctx, spec, out)
	if err == nil {
		_, _, err = w.planner.save(ctx, engine.PlanOptions{})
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
func (w *Workspace) noteLeftovers(ctx context.Context, dead deadRun) ([]state.Doubt, error) {
	entries := dead.Journal.Entries
	doubts := recovery.WithUnplaced(recovery.Doubts(w.subject, entries, w.state.current), dead.unplaced)
	if addresses, more := recovery.Unprovisioned(w.subject, entries, w.state.current, dead.Provisioned); len(addresses) > 0 {
		if err := w.state.setTainted(ctx, addresses, true); err != nil {
			return nil, err
		}
		doubts = append(doubts, more...)
	}
	dead.State = w.state.current
	w.ledger.Taints = recovery.Taints(w.subject, w.ledger.Taints, dead.FailedRun, time.Now())
	w.ledger.Orphans = recovery.WithGuesses(w.subject, recovery.Orphans(w.ledger.Orphans, dead.FailedRun, w.ledger.runID), dead.sought, dead.Journal.RunID, time.Now())
	return doubts, nil
}

// adoptInDoubt imports the objects that the dead run was creating, if they can be
// found. That one is absent is believed only once its API has had time to show it.
func (w *Workspace) adoptInDoubt(ctx context.Context, spec workspace.Spec, dead *deadRun, out *workspace.Result) error {
	if !w.terraform.Engine.Binary.AtLeast(importsSince) {
		return nil
	}
	before, shown := w.state.current, dead.Journal.Updated.Add(maxLag)
	early := time.Now().Before(shown)
	err := w.search(ctx, spec, dead, out)
	if err == nil && early && slices.ContainsFunc(dead.sought, func(i recovery.Import) bool { return i.Absent && i.Sure || i.Lagging }) {
		wait.Sleep(ctx, min(time.Until(shown), maxLag)) // another host's clock may be ahead
		earlier := dead.sought
		err = w.search(ctx, spec, dead, out)
		dead.sought = recovery.AsSureAs(earlier, dead.sought)
	}
	dead.Journal.Entries = recovery.AfterSearch(w.subject, dead.Journal.Entries, dead.sought, before, w.state.current)
	return err
}

// search imports those that it finds just as they were planned, and notes the others in dead.sought.
func (w *Workspace) search(ctx context.Context, spec workspace.Spec, dead *deadRun, out *workspace.Result) error {
	dead.sought = nil
	inFlight := recovery.InFlight(dead.Journal.Entries, w.state.current)
	if len(inFlight) == 0 {
		return nil
	}
	defer w.dir.RemovePlans()
	im := w.importer(recovery.Seeker{Rules: w.task.Adopt, InFlight: inFlight, Made: dead.made, State: w.state.current})
	im.before = w.resumeJournal
	plan, err := im.planAlone(ctx)
	if err != nil && (w.mustWait(ctx, err) || w.isStuckAnyway(ctx, spec, out)) {
		return err
	} else if err != nil {
		w.output.note(hclog.Warn, "the objects that are in doubt could not be looked for: %v", w.redactor.String(err.Error()))
		return nil
	}
	if plan != nil {
		if err := w.resumeJournal(ctx); err != nil {
			return err
		}
		_, result := w.terraform.Apply(ctx, plan.applyOptions())
		if err := w.state.reread(ctx); err != nil {
			return err
		}
		w.noteAdopted(plan, nil, out)
		if result != nil {
			return result
		}
	}
	dead.sought = recovery.Confirm(im.found, im.missed)
	return nil
}

// resumeJournal comes before each command of a recovery. If that dies with the
// lock of a backend such as S3, the next run knows the lock for Lockstep's.
func (w *Workspace) resumeJournal(ctx context.Context) error {
	if w.backend.Direct() {
		return nil
	}
	w.ledger.Journal.Resumed, w.ledger.Journal.ResumedBy = time.Now(), who()
	return w.ledger.save(ctx)
}

// releaseDeadLock frees the backend's own lock, if the journal's run left it.
func (w *Workspace) releaseDeadLock(ctx context.Context, journal state.Journal) error {
	err := w.terraform.TryLock(ctx)
	held, locked := recovery.LockIn(err)
	if !locked || !held.IsDead(journal, w.lock.lease != nil) {
		return err
	}
	w.output.note(hclog.Warn, "releasing the %s lock %s, which the dead run %s left", w.dir.Backend().Type, held.ID, journal.RunID)
	return w.terraform.ForceUnlock(ctx, held.ID)
}

// tidy reports a failure to delete what is no longer needed. That fails no run.
func (w *Workspace) tidy(err error) {
	if err != nil {
		w.output.log.Warn("what a run left behind could not be deleted", "error", err)
	}
}
