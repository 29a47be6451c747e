package machine

import (
	"cmp"
	"time"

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
	t.state, t.deadline = s, earliest(until, t.grantExpiry())
	if t.tenure == owned {
		t.deadline = earliest(t.deadline, t.outlook.Next)
	}
	return settled
}

// next settles whether the task may run at all.
func (t *Task) next() decision {
	switch {
	case t.reached(t.grantExpiry()):
		t.expireGrant()
	case t.tenure == owned && t.current != nil && t.outlookIsStale():
		t.look()
	case t.run != nil:
		return t.nextInRun(t.run)
	case t.tenure == deleted:
		return t.waitIn(Gone, never)
	case t.tenure == unowned, t.tenure == handedOver:
		return t.waitIn(Standby, never)
	case t.tenure == ending:
		return t.waitIn(Leaving, never)

	case t.latest.Definition == nil: // the task was deleted
		t.tenure = ending
	case t.latest.Definition != t.current:
		t.redefine()
	case t.hasRequestsThatNeedNoRun():
		t.answerRequestsThatNeedNoRun()

	case !t.watches() && t.consul.watching:
		t.unwatch()
	case t.watches() && !t.consul.watching:
		t.watch()
	case !t.wantsData():
		return t.nextWhileDisabled()
	case t.consul.outage != nil:
		return t.nextInOutage(t.consul.outage)
	case !t.consul.answered:
		return t.waitIn(Blind, never)

	default:
		return t.nextWithData()
	}
	return lookAgain
}

// wantsData is true of an enabled task, and of a disabled one that is to be destroyed.
func (t *Task) wantsData() bool { return t.current.Task.Enabled || len(t.requests) > 0 }

// watches is also true of a disabled task that has something to fall behind with.
func (t *Task) watches() bool { return t.wantsData() || t.memory.Applied.Digest != "" }

func (t *Task) nextWhileDisabled() decision {
	if t.state != Disabled {
		t.emit(Dismiss{})
	}
	t.noteLag()
	return t.waitIn(Disabled, never)
}

// nextInOutage waits for Consul. An outage is no run. What concerns this task
// alone is put on record as one, so that status and notifications tell of it.
func (t *Task) nextInOutage(o *outage) decision {
	giveUp := earliest(o.since, t.backlog.retries.since).Add(t.policy().Retry.Timeout)
	switch {
	case !o.reported:
		t.reportOutage(o)
	case len(t.requests) > 0:
		t.postponeRequests(o.cause)
	case !t.options.Once && o.recorded:
		return t.waitIn(Blind, never)
	case !t.options.Once && o.alone && t.reached(o.since.Add(blindLimit)):
		t.recordOutage(o)
	case !t.options.Once: // Consul may come back for all but this task
		return t.waitIn(Blind, t.now.Add(blindLimit-t.now.Sub(o.since)%blindLimit))
	case o.isRefusal() || t.reached(giveUp):
		t.emit(GiveUp{o.cause})
		t.tenure = ending
	default:
		return t.waitIn(Blind, giveUp)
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
	case t.outlook.Gate != nil:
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
		return t.waitIn(Buffering, earliest(bufferEnd, t.nextTick))
	case t.reached(b.nextRetry):
		t.beginRun(state.TriggerRetry, "")
	case changed:
		return t.waitIn(Buffering, earliest(bufferEnd, t.nextTick, b.nextRetry))

	default:
		t.followIndexes()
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
	case t.blipOwesRun():
		return true
	case t.blipIsAllThatChanged() && !stuck:
		return false
	}
	return now.Trigger != tried.Trigger || stuck && cmp.Or(now.Input, now.All) != cmp.Or(tried.Input, tried.All) ||
		now.Outputs != tried.Outputs && (stuck || t.memory.Basis.UsesOutputs) ||
		now.Weights != tried.Weights && (stuck || t.memory.Basis.UsesWeights)
}

// nextAtRest is for a task with no reason to run.
func (t *Task) nextAtRest() decision {
	switch {
	case t.memory.Hold != nil:
		return t.waitIn(Held, earliest(t.backlog.nextRetry, t.nextTick))
	case t.backlog.retries.failing():
		return t.waitIn(Backoff, earliest(t.backlog.nextRetry, t.nextTick))
	case !t.reached(t.nextDrift) && t.consul.digests.KeepsMissing:
		return t.waitIn(Buffering, earliest(t.nextDrift, t.nextTick))
	case !t.reached(t.nextDrift) && !t.keptBack.IsZero():
		return t.waitIn(Gated, earliest(t.nextDrift, t.nextTick))
	case !t.reached(t.nextDrift):
		return t.waitIn(Idle, earliest(t.nextDrift, t.nextTick))
	case t.lag.hidesObjects(t.now):
		t.postponeDriftCheck()
	default:
		t.beginDriftCheck()
	}
	return lookAgain
}

// nextInRun takes a run through its attempts. While it has a job, all else waits.
func (t *Task) nextInRun(r *run) decision {
	switch {
	case r.job != noJob:
		return t.waitIn(r.state, never)
	case len(r.jobsLeft) > 0: // even if it is called off: these follow work that is done
		t.startJob(r)
	case r.state == Checking:
		t.endDriftCheck(r)
	case !t.deservesAnotherAttempt(r):
		t.endRun(r)
	case r.resume.IsZero():
		t.pause(r)
	case !t.reached(r.resume):
		return t.waitIn(Backoff, r.resume)
	default:
		t.beginAttempt(r)
	}
	return lookAgain
}

// jobsOf lists the jobs of a run's next attempt. The first to fail ends it.
func (t *Task) jobsOf(r *run) []JobKind {
	repeats := len(r.record.Attempts) > 0 || r.record.Trigger.Kind == state.TriggerRetry
	onlyHooksFailed := t.backlog.retries.failedWith(failure.AfterApplyFailed) && t.hasApplied()
	switch {
	case r.state == Checking:
		return []JobKind{DriftCheck}
	case r.destroyed != nil && t.memory.HooksDue != nil:
		return []JobKind{Hooks, Remove}
	case r.destroyed != nil: // what has been made since is not for this run to destroy
		return []JobKind{Remove}
	case r.destroys() && t.current.HasHooks: // which need the folder, and may need the lock
		return []JobKind{Destroy, Hooks, Remove}
	case r.destroys():
		return []JobKind{Destroy}
	case repeats && onlyHooksFailed && t.memory.HooksDue != nil:
		return []JobKind{Hooks}
	case t.current.HasHooks:
		return []JobKind{Apply, Hooks}
	}
	return []JobKind{Apply}
}

// deservesAnotherAttempt reports whether a run stays open. One that does not is
// put on record, and a later run goes on with the retries.
func (t *Task) deservesAnotherAttempt(r *run) bool {
	retries := &t.backlog.retries
	switch {
	case r.lastError() == nil, r.calledOff, r.state == Rechecking, t.isShutFor(r):
		return false
	case len(t.requests) > 0: // an operator is waiting
		return false
	case !r.resume.IsZero(): // it was decided before the pause
		return true
	case t.options.Once && retries.exhausted(t.now, t.policy().Retry):
		return false
	case r.record.Trigger.Kind == state.TriggerRetry && retries.stalled >= maxAttempts:
		return false // the pauses are long by now, so each attempt is shown as a run
	}
	return retries.worthAnother(len(r.record.Attempts))
}

// endsOnce reports whether -once is done with the task, after a run with this result.
func (t *Task) endsOnce(result state.Result) bool {
	retries := &t.backlog.retries
	return t.options.Once && (result == state.Succeeded && t.outlook.Gate == nil || retries.failing() && retries.exhausted(t.now, t.policy().Retry))
}
