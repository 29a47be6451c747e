package machine

import (
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
	"github.com/lockstep-sync/lockstep/state"
)

// endRun closes a run that will have no further attempt, and answers its requests.
func (t *Task) endRun(r *run) {
	t.run = nil
	if r.calledOff && !r.startReported && r.lastError() != nil {
		// It never began, so there is nothing to record, and its requests wait on.
		t.requests = slices.Concat(r.requests, t.requests)
		t.restoreBacklog(r)
		return
	}
	t.conclude(r)
	for _, request := range r.requests {
		t.emit(Reply{To: request.ID, Run: r.record})
	}
	if t.isOnceFinished(r.record.Result) {
		t.ownership = ending
	}
}

// conclude gives a run its result, and the task what follows from that.
func (t *Task) conclude(r *run) {
	err := r.lastError()
	r.record.End, r.record.Error = t.now, err
	switch {
	case err == nil:
		t.succeed(r)
	case r.destroys():
		t.failToDestroy(r)
	case err.Code.Class() == failure.Held:
		t.hold(r)
	default:
		t.fail(r)
	}
}

// concludeWithoutAttempt records a failure or a hold that was found between runs, as if a run had ended with it.
func (t *Task) concludeWithoutAttempt(kind state.TriggerKind, err *failure.Error) {
	record := t.newRecord(state.Trigger{Kind: kind})
	record.Attempts = []state.Attempt{{Start: t.now, End: t.now, Error: err}}
	t.conclude(&run{record: record, state: Running})
}

func (t *Task) succeed(r *run) {
	r.record.Result = state.Succeeded
	t.memory.Approvals, t.onConflict = nil, nil
	t.memory.LastSuccess, t.memory.Hold = t.now, nil
	if r.destroys() { // or else a task that is made again at once would keep what had been applied, as missing or draining
		t.memory.Applied, t.memory.Timers = snapshot.Summary{}, state.Timers{}
	}
	if t.memory.Drift == nil {
		t.memory.OutOfStep = never
	}
	t.backlog.retries, t.backlog.nextRetry = retries{}, never
	t.notifyOfRecovery(r.record)
	t.record(r.record)
}

// failToDestroy schedules no retry: neither destroying nor building again is
// for Lockstep to decide. A set, whose on_remove has decided, asks again.
func (t *Task) failToDestroy(r *run) {
	r.record.Result = state.Failed
	if r.destroyed != nil { // the usual advice promises a retry
		r.record.Error = r.record.Error.Advise("The task is not deleted, and its next run builds again what was destroyed. " +
			"Mend the cause and ask for the destroy again, or delete the task without -destroy.")
	}
	if r.destroy.Guarded && r.record.Error.Code.Class() == failure.Held {
		r.record.Error = r.record.Error.Advise("The task's service is gone. To destroy what is left, run `lockstep task delete -destroy %s`.", t.options.Name)
	} else if r.destroy.Guarded && !r.cancelled {
		t.destroyRetryAt = t.now.Add(t.policy().Retry.Max)
	}
	t.backlog.retries, t.backlog.nextRetry = retries{}, never
	t.restoreBacklog(r)
	if r.record.Counts.Any() {
		t.memory.OutOfStep = roster.Earliest(t.memory.OutOfStep, r.record.Start)
		// A hold, and the input that a drift check would restore, are about what no longer exists.
		t.memory.Hold, t.memory.Drift, t.memory.Applied, t.nextDrift = nil, nil, t.memory.Applied.WithData(nil), never
	}
	t.notifyOfFailure(r.record)
	t.record(r.record)
}

// restoreBacklog gives a task its work back, after a destroy that destroyed nothing.
func (t *Task) restoreBacklog(r *run) {
	if r.savedBacklog != nil && !r.record.Counts.Any() {
		t.backlog = *r.savedBacklog
	}
}

func (t *Task) fail(r *run) {
	switch {
	case r.cancelled: // whoever did that does not want the same again at once
		t.backlog.nextRetry = t.now.Add(t.policy().Retry.Max)
	case r.upgrade != nil && t.heldUpgrade() == nil: // the upgrade is given up, and nothing was wrong with the task's own versions
		t.backlog.nextRetry = t.now
	case t.backlog.retries.failing():
		t.backlog.nextRetry = t.now.Add(t.retryPause())
	}
	if r.state == Rechecking {
		return // the hold stays until a recheck gets far enough to say otherwise
	}
	if t.memory.Hold != nil && r.showsHoldIsOutdated(t.memory.Hold) {
		t.memory.Hold = nil
	}
	if r.calledOff && r.record.Error.Code == failure.Interrupted {
		r.record.Result = state.Interrupted
	} else {
		r.record.Result = state.Failed
		t.notifyOfFailure(r.record)
	}
	t.markOutOfStep(r.record)
	t.record(r.record)
}

// record puts a run that has ended into the history.
func (t *Task) record(record state.Run) {
	t.recent = withRuns(t.recent, record)
	t.emit(Save{Memory: t.memory, Run: &record})
	t.emit(Ended{record})
}
