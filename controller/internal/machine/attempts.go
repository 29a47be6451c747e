package machine

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file starts a run's attempts, and takes in their progress and their ends.

// electionLimit is how long an attempt waits for Consul after one that met an outage.
const electionLimit = 20 * time.Second

// paramsFor returns the parameters of a run's next attempt.
func (t *Task) paramsFor(r *run) attempt.Params {
	retries := &t.backlog.retries
	params := attempt.Params{
		Kind: t.kindOfAttempt(r), RunID: r.record.ID, Definition: t.current, Memory: t.memory,
		Approvals: t.memory.Approvals, Roster: roster.Options{Override: r.override, Only: r.overrideIDs, Unbuffered: t.options.Once, Once: t.options.Once},
		Destroyed: r.destroyed, Upgrade: r.upgrade, Unshown: r.state == Rechecking,

		Parallelism: retries.parallelism(t.policy()), Refresh: t.refreshRule(r),
		Progressed: r.record.Counts.Any(), SingledOut: retries.singledOut,
	}
	params.UnknownIsLasting, params.LagIsLasting = retries.lasting(t.now, len(t.memory.Approvals) > 0)
	if t.onConflict != nil {
		params.Approvals = params.Approvals.With(*t.onConflict)
	}
	if r.destroy != nil {
		params.Destroy, params.Approvals = new(*r.destroy), nil
		if r.record.Counts.Any() { // a later attempt plans only what the first one left
			params.Destroy.Shown = ""
		}
	}
	if err := r.lastError(); err != nil && err.Code.IsOutage() {
		params.AwaitConsul = min(electionLimit, t.policy().Retry.Timeout)
	}
	return params
}

func (t *Task) startAttempt(r *run) {
	r.phase, r.attempt, r.outcome, r.nextAttemptAt = preparing, state.Attempt{Start: t.now}, attempt.Outcome{}, never
	r.removalEnded, r.returned, r.gate = false, nil, t.desired.Gate
	params := t.paramsFor(r)
	if params.Kind == attempt.AfterChange {
		r.phase = afterApply
		t.reportStart(r)
	}
	t.emit(Start{params})
}

func (t *Task) noteWait(r *run, w Waiting) {
	if w.Lock != nil && !w.Lock.Has(failure.StateConflict) && r.state != Checking && (r.waiting == nil || r.waiting.Lock == nil || r.waiting.Lock.Message != w.Lock.Message) {
		t.log(Info, "waiting for the lock", "run", r.record.ID, "code", string(w.Lock.Code), "reason", w.Lock.Message)
	}
	r.waiting = &w
}

func (t *Task) notePrepared(r *run, p Prepared) {
	if r.calledOff {
		return
	}
	r.planned = p.Touched
	r.waiting, r.stage, r.record.Trigger.Deltas = nil, max(r.stage, planning), p.Deltas
	r.attempt.NoRefresh, r.attempt.Parallelism = p.SkipRefresh, t.backlog.retries.parallelism(t.policy())
	if p.Digest != t.memory.Applied.Digest && t.consul.digests.Roster == "" || len(p.Deltas) > 0 {
		t.markOutOfStep(r.record)
	}
	t.reportStart(r)
}

// noteStall reports a run that hangs, as a failure that has not ended yet.
func (t *Task) noteStall(r *run, quiet time.Duration) {
	r.stall = failure.New(failure.NoProgress, "the run has made no progress for %s", quiet).ForTask(t.options.Name)
	t.emit(Log{Level: Warn, Message: "the run seems to hang", Fields: []string{"run", r.record.ID}, Err: r.stall})
	record := r.record
	record.Error = r.stall
	t.notifyOfFailure(record)
	t.saveMemory()
}

// endAttempt records the end of a run's attempt.
func (t *Task) endAttempt(r *run, f Finished) {
	r.reservedApprovals = nil // only a panic leaves any, and Terraform may have acted on those
	r.phase, r.waiting, r.stall, r.planned, r.intendedMoves, r.lease = ended, nil, nil, nil, state.Moves{}, f.Lease
	r.attempt.LockWait, r.attempt.QueueWait = f.LockWait.Seconds(), f.QueueWait.Seconds()
	if r.state == Checking {
		r.outcome = f.Outcome
	}
	if f.Outcome.HooksRan {
		t.memory.HooksDue = nil
	}
	if f.Outcome.Device != nil {
		t.memory.Device = roster.EndRemovals(*f.Outcome.Device, r.returned) // the run's end stores it
		t.startDraining()
		t.invalidateDesired()
	}
	err := f.Err
	if err == nil && r.state != Checking && !r.destroys() {
		t.noteFullSuccess(r)
		err = r.outcome.Omission
	}
	r.attempt.End, r.attempt.Error = t.now, err.ForTask(t.options.Name)
	r.record.Attempts = append(slices.Clip(r.record.Attempts), r.attempt)
	if r.state == Checking {
		return
	}
	if !r.calledOff {
		t.reportStart(r)
	}
	t.lag.note(t.now, err, r.outcome.Result)
	if err != nil && !r.outcome.Gated {
		t.backlog.retries.note(t.now, err, r.outcome.Result, f.Lease, r.attempt.NoRefresh)
		t.backlog.retries.omitted = r.outcome.Omission != nil || r.outcome.HooksDueDespiteErr
	}
	if err != nil && !err.IsHeld() && r.record.ApprovedBy != "" && r.outcome.Result.Started {
		r.approvedFailure = r.attempt.Error
		t.backlog.retries.noteSpentApproval(t.now, err.Code)
	}
}
