package machine

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file says what a task does next. Each switch is a table in which the
// first row that matches wins. A row either acts, and the tables are read again
// from the top, or waits in a state until an event or a deadline.

type decision int

const (
	lookAgain decision = iota
	settled
)

// never is the deadline of a state that only an event can end.
var never time.Time

func (t *Task) waitIn(s State, until time.Time) decision {
	t.state, t.deadline = s, roster.Earliest(until, t.approvalsExpire(), t.removalExpires())
	if t.ownership == owned {
		t.deadline = roster.Earliest(t.deadline, t.desired.Next)
	}
	return settled
}

// next settles whether the task may run at all.
func (t *Task) next() decision {
	switch {
	case t.reached(t.approvalsExpire()):
		t.endApprovals(failure.New(failure.Interrupted, "the approval has expired"))
	case t.reached(t.removalExpires()):
		t.abortRemoval("no run has gone on with it for an hour")
	case t.isDisabled() && t.hasApprovals():
		t.endApprovals(failure.New(failure.Interrupted, "the approval has ended, since the task was disabled"))
	case t.ownership == owned && t.current != nil && t.desiredIsStale():
		t.decide()
	case t.run != nil:
		return t.nextInRun(t.run)
	case t.ownership == deleted:
		return t.waitIn(Gone, never)
	case t.ownership == unowned, t.ownership == handedOver:
		return t.waitIn(Standby, never)
	case t.ownership == ending:
		return t.waitIn(Leaving, never)

	case t.latest.Definition == nil: // the task was deleted
		t.ownership = ending
	case t.latest.Definition != t.current:
		t.redefine()
	case t.stateDoubt != nil:
		t.actOnStateDoubt()
	case t.hasRequestsThatNeedNoRun():
		t.answerRequestsThatNeedNoRun()

	case !t.needsWatches() && t.consul.watching:
		t.unwatch()
	case t.needsWatches() && !t.consul.watching:
		t.watch()
	case !t.wantsData():
		return t.nextWhileDisabled()
	case t.consul.outage != nil:
		return t.nextInOutage(t.consul.outage)
	case !t.consul.answered:
		return t.waitIn(WaitingForConsul, never)

	default:
		return t.nextWithData()
	}
	return lookAgain
}

func (t *Task) isDisabled() bool {
	return t.latest.Definition != nil && !t.latest.Definition.Task.Enabled
}

// wantsData is true of an enabled task, and of a disabled one that is to be destroyed.
func (t *Task) wantsData() bool { return t.current.Task.Enabled || len(t.requests) > 0 }

// needsWatches is also true of a disabled task that has something to fall behind with.
func (t *Task) needsWatches() bool {
	return t.wantsData() || t.memory.Applied.Digest != "" || len(t.memory.Device.Touched) > 0
}

func (t *Task) nextWhileDisabled() decision {
	if t.options.Once {
		t.ownership = ending
		return lookAgain
	}
	if t.state != Disabled {
		t.emit(ExpectNoRun{})
	}
	t.noteOutOfStepWhileDisabled()
	return t.waitIn(Disabled, never)
}

// nextInOutage waits for Consul. An outage is no run. What concerns this task
// alone is put on record as one, so that status and notifications tell of it.
func (t *Task) nextInOutage(o *outage) decision {
	giveUp := roster.Earliest(o.since, t.backlog.retries.since).Add(t.policy().Retry.Timeout)
	switch {
	case !o.reported:
		t.reportOutage(o)
	case len(t.requests) > 0:
		t.postponeRequests(o.cause)
	case !t.options.Once && o.recorded:
		return t.waitIn(WaitingForConsul, never)
	case !t.options.Once && o.alone && t.reached(o.since.Add(outageLimit)):
		t.recordOutage(o)
	case !t.options.Once: // Consul may come back for all but this task
		return t.waitIn(WaitingForConsul, t.now.Add(outageLimit-t.now.Sub(o.since)%outageLimit))
	case o.isRefusal() || t.reached(giveUp):
		t.emit(GiveUp{o.cause})
		t.ownership = ending
	default:
		return t.waitIn(WaitingForConsul, giveUp)
	}
	return lookAgain
}

// nextWithData starts a run if there is a reason for one.
func (t *Task) nextWithData() decision {
	b := &t.backlog
	changed, due := t.dataChanged(), b.due.kind != ""
	bufferEnd := t.bufferUntil(changed || due)
	switch {
	case len(t.requests) > 0:
		t.runRequests()
	case t.desired.Gate != nil:
		return t.nextAtGate(changed || due || t.reached(t.nextTick), bufferEnd)

	case due && b.due.buffered && !t.reached(bufferEnd):
		return t.waitIn(Buffering, bufferEnd)
	case due:
		t.beginRun(b.due.kind, b.due.by)

	case t.reached(t.nextTick):
		t.beginRun(state.TriggerSchedule, "")

	case changed && t.reached(bufferEnd):
		t.beginRun(state.TriggerChange, "")
	case changed && t.memory.Hold != nil: // the run for the change will do for a recheck
		return t.waitIn(Buffering, roster.Earliest(bufferEnd, t.nextTick))
	case t.reached(b.nextRetry):
		t.beginRun(state.TriggerRetry, "")
	case changed:
		return t.waitIn(Buffering, roster.Earliest(bufferEnd, t.nextTick, b.nextRetry))

	default:
		t.updateAppliedIndexes()
		return t.nextAtRest()
	}
	return lookAgain
}

// dataChanged reports whether Consul has something that no run has tried. A
// task that is held or failing may be freed by any of its data, and not only by
// the part that triggers it.
func (t *Task) dataChanged() bool {
	now, tried := t.consul.digests, t.backlog.tried
	stuck := t.memory.Hold != nil || t.backlog.retries.failing()
	switch {
	case t.blipNeedsRun():
		return true
	case t.blipIsAllThatChanged() && !stuck:
		return false
	}
	hasOtherOutputs := now.Outputs != tried.Outputs || tried.Unsettled && !t.constraints.Unsettled
	return now.Trigger != tried.Trigger || stuck && cmp.Or(now.Input, now.All) != cmp.Or(tried.Input, tried.All) ||
		hasOtherOutputs && (stuck || t.memory.Basis.UsesOutputs) ||
		now.Weights != tried.Weights && (stuck || t.memory.Basis.UsesWeights)
}

// nextAtRest decides for a task with no reason to run.
func (t *Task) nextAtRest() decision {
	check := roster.Earliest(t.nextDrift, t.checkAfterRun.next)
	switch {
	case t.memory.Hold != nil:
		return t.waitIn(Held, roster.Earliest(t.backlog.nextRetry, t.nextTick))
	case t.backlog.retries.failing():
		return t.waitIn(Backoff, roster.Earliest(t.backlog.nextRetry, t.nextTick))
	case !t.reached(check) && t.consul.digests.KeepsMissing:
		return t.waitIn(Buffering, roster.Earliest(check, t.nextTick))
	case !t.reached(check) && !t.gatedSince.IsZero():
		return t.waitIn(Gated, roster.Earliest(check, t.nextTick))
	case !t.reached(check):
		return t.waitIn(Idle, roster.Earliest(check, t.nextTick))
	case t.desired.Gate != nil, t.now.Before(t.lag.hiddenUntil()):
		t.postponeDriftCheck()
	default:
		t.beginDriftCheck()
	}
	return lookAgain
}

// nextInRun takes a run through its attempts. While one is under way, all else waits.
func (t *Task) nextInRun(r *run) decision {
	switch {
	case r.phase == starting:
		t.startAttempt(r)
	case r.state == Rechecking && r.phase == preparing && !r.calledOff && t.desired.Gate.HasNewCause(r.gate): // only a run that is shown may finish
		t.callOff(failure.New(failure.Interrupted, "%s", t.desired.Gate.Reason.Message))
	case r.phase != ended:
		return t.waitIn(r.state, never)
	case r.state == Checking:
		t.endDriftCheck(r)
	case !t.deservesAnotherAttempt(r):
		t.endRun(r)
	case r.nextAttemptAt.IsZero():
		t.scheduleNextAttempt(r)
	case !t.reached(r.nextAttemptAt):
		return t.waitIn(Backoff, r.nextAttemptAt)
	default:
		r.phase = starting
	}
	return lookAgain
}

// kindOfAttempt says what a run's next attempt is for.
func (t *Task) kindOfAttempt(r *run) attempt.Kind {
	repeats := len(r.record.Attempts) > 0 || r.record.Trigger.Kind == state.TriggerRetry
	onlyHooksFailed := t.backlog.retries.failedWith(failure.AfterApplyFailed) && !t.backlog.retries.omitted && t.hasApplied() && t.memory.HooksDue != nil
	switch {
	case r.state == Checking:
		return attempt.DriftCheck
	case r.destroyed != nil, r.destroy == nil && repeats && onlyHooksFailed:
		return attempt.AfterChange
	}
	return attempt.Run
}

// deservesAnotherAttempt reports whether a run stays open. One that does not is
// put on record, and a later run goes on with the retries.
func (t *Task) deservesAnotherAttempt(r *run) bool {
	retries := &t.backlog.retries
	switch {
	case r.lastError() == nil, r.calledOff, r.state == Rechecking, t.gateBlocks(r):
		return false
	case len(t.requests) > 0: // an operator is waiting
		return false
	case !r.nextAttemptAt.IsZero(): // it was decided before the pause
		return true
	case t.options.Once && retries.exhausted(t.now, t.policy().Retry):
		return false
	case r.record.Trigger.Kind == state.TriggerRetry && retries.withoutProgress >= maxAttempts:
		return false // the pauses are long by now, so each attempt is shown as a run
	}
	return retries.worthAnother(len(r.record.Attempts))
}

// isOnceFinished reports whether -once is done with the task, after a run with this result.
func (t *Task) isOnceFinished(result state.Result) bool {
	retries := &t.backlog.retries
	return t.options.Once && (result == state.Succeeded && t.desired.Gate == nil || retries.failing() && retries.exhausted(t.now, t.policy().Retry))
}
