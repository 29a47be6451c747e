package machine

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// A drift check plans the data last applied against the real infrastructure, so
// that whatever the plan shows is drift. It yields to any real work, and leaves
// no trace in the history unless it finds something new.

// driftPostponement is the longest pause before a check that had to yield is tried again.
const driftPostponement = 10 * time.Second

// ErrYielded is why a drift check was cut short.
var ErrYielded = failure.New(failure.Interrupted, "the drift check yielded")

// repairsDrift is also true while a check after a run is pending, since that replaces the run's refresh.
func (t *Task) repairsDrift() bool {
	return t.policy().Drift.Action == "repair" || t.checkAfterRun.isPending()
}

// scheduleDriftCheck sets the next check, a tenth either side of the interval,
// so that tasks that started together drift apart.
func (t *Task) scheduleDriftCheck() {
	t.nextDrift = never
	if interval := t.policy().Drift.Interval; interval > 0 && !t.options.Once {
		t.nextDrift = t.now.Add(interval - interval/10 + t.options.Jitter(interval/5+1))
	}
}

func (t *Task) postponeDriftCheck() {
	t.postponeCheckAfterRun()
	t.nextDrift = never
	if interval := t.policy().Drift.Interval; interval > 0 {
		t.nextDrift = t.now.Add(min(interval, driftPostponement))
	}
}

func (t *Task) beginDriftCheck() {
	t.run = &run{state: Checking, record: t.newRecord(state.Trigger{Kind: state.TriggerDrift})}
}

func (t *Task) yieldDriftCheck() {
	if t.run != nil && t.run.state == Checking {
		t.callOff(ErrYielded)
	}
}

func (t *Task) endDriftCheck(r *run) {
	t.run = nil
	err, record := r.lastError(), r.record
	if r.calledOff || err != nil && (err.Code == failure.Interrupted || err.Code == failure.LockHeld) {
		t.postponeDriftCheck()
		return
	}
	if t.repeatsCheckForLease(r) || t.repeatsCheckAfterRun(err) || t.repeatsCheckForOutputs(r) {
		t.backlog.repeatedChecks++
		t.postponeDriftCheck()
		return
	}
	t.backlog.repeatedChecks = 0
	t.scheduleDriftCheck()
	if r.outcome.OutputsMayDiffer && t.repairsDrift() { // a run is right in either case, and announces no drift
		r.outcome.NeedsRun = true
	}
	if t.endCheckAfterRun(r) {
		return
	}

	record.End, record.Error, record.Result = t.now, err, state.Succeeded
	wasFailing := t.memory.Announced == notify.Failed
	switch plan := r.outcome.Plan; {
	case r.outcome.NeedsRun:
		t.backlog.due = dueRun{kind: state.TriggerRetry} // a run finds the same, and knows how to repair or to hold
	case err != nil && wasFailing:
		t.emit(Log{Level: Warn, Message: "the drift check failed again", Err: err})
	case err != nil:
		record.Result = state.Failed
		t.notifyOfFailure(record)
		t.record(record)
	case plan.Counts.Any():
		if t.repairsDrift() || !plan.Same(t.memory.Drift) || wasFailing {
			t.noteDrift(record, plan)
		}
	case t.memory.Drift != nil || wasFailing:
		t.memory.Drift, t.memory.OutOfStep, t.memory.Device = nil, never, roster.ConfirmAll(t.memory.Device)
		t.notifyOfRecovery(record)
		t.record(record)
	default:
		t.log(Debug, "no drift")
	}
}

// repeatsCheckForOutputs gives a dependency some time to finish its run, after which its new outputs cause a run here.
// It does not wait for good, since a dependency that keeps failing must not hide real drift.
func (t *Task) repeatsCheckForOutputs(r *run) bool {
	return r.outcome.OutputsMayDiffer && t.backlog.repeatedChecks < maxAttempts
}

func (t *Task) noteDrift(record state.Run, plan *state.Plan) {
	t.log(Warn, "the infrastructure has drifted", "plan", plan.ID, "repair", plan.Counts.String(), "action", t.policy().Drift.Action)
	t.memory.Drift = plan
	t.markDriftedUnsure()
	t.markOutOfStep(record)
	if t.repairsDrift() {
		t.backlog.due = dueRun{kind: state.TriggerDrift}
		return
	}
	record.Drifted = true
	t.notifyOfDrift(record)
	t.record(record)
}

// markDriftedUnsure marks as unsure the instances that the drift may concern.
func (t *Task) markDriftedUnsure() {
	if applied := t.memory.Applied.Data(); applied != nil {
		t.memory.Device = roster.MarkResourcesUnsure(t.now, t.memory.Device, t.memory.Drift.Addresses(), applied.Services, nil)
	}
}
