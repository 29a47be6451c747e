package machine

import (
	"cmp"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// endRun closes a run that will have no further attempt, and answers its requests.
func (t *Task) endRun(r *run) {
	t.run = nil
	if r.calledOff && !r.announced && r.lastError() != nil {
		// It never began, so there is nothing to record, and its requests wait on.
		t.requests = slices.Concat(r.requests, t.requests)
		t.restoreBacklog(r)
		return
	}
	t.conclude(r)
	for _, request := range r.requests {
		t.emit(Reply{To: request.ID, Run: r.record})
	}
	if t.endsOnce(r.record.Result) {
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

func (t *Task) succeed(r *run) {
	r.record.Result = state.Succeeded
	t.memory.Approvals, t.onConflict = nil, nil
	t.memory.LastSuccess, t.memory.Hold = t.now, nil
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
		t.destroyAgain = t.now.Add(t.policy().Retry.Max)
	}
	t.backlog.retries, t.backlog.nextRetry = retries{}, never
	t.restoreBacklog(r)
	if r.record.Counts.Any() {
		t.memory.OutOfStep = roster.Earliest(t.memory.OutOfStep, r.record.Start)
		// A hold, and the input that a drift check would restore, are about what no longer stands.
		t.memory.Hold, t.memory.Drift, t.memory.Applied, t.nextDrift = nil, nil, t.memory.Applied.WithData(nil), never
	}
	t.notifyOfFailure(r.record)
	t.record(r.record)
}

// restoreBacklog gives a task its work back, after a destroy that destroyed nothing.
func (t *Task) restoreBacklog(r *run) {
	if r.setAside != nil && !r.record.Counts.Any() {
		t.backlog = *r.setAside
	}
}

func (t *Task) hold(r *run) {
	r.record.Result = state.Held
	reason, was := r.record.Error, t.memory.Hold
	hold := &state.Hold{
		Reason: reason, Since: t.now, Plan: r.outcome.Plan, Input: t.backlog.tried.All,
	}
	for _, question := range r.outcome.Questions {
		hold.Next = append(hold.Next, question.ForTask(t.options.Name))
	}
	if r.upgrade != nil && !r.isInRollout() {
		hold.Upgrade = r.upgrade.To
	}
	sameReason := was != nil && was.Reason.Code == reason.Code
	asBefore := sameReason && was.Plan.Same(hold.Plan) && (hold.Plan == nil || was.Reason.Subject == reason.Subject)
	if sameReason {
		hold.Since, hold.Resources = was.Since, was.Resources
	}
	hold.Resources = cmp.Or(hold.Resources, r.outcome.Resources)
	if asBefore && hold.Plan != nil { // it keeps the ID that an operator may be reading
		hold.RejectedBy, hold.Plan = was.RejectedBy, new(*hold.Plan)
		hold.Plan.ID = was.Plan.ID
	}
	hold.ID = hold.NewID()
	t.memory.Hold, t.memory.Approvals = hold, guard.Approvals(t.memory.Approvals).Without(reason.Code)
	t.backlog.nextRetry = t.now.Add(holdPause(reason, t.policy()))
	if r.isInRollout() {
		t.backlog.nextRetry = t.now // with the task's own versions
	}

	// The failure has used the approval up, and that is why what is left is held again.
	asHeld := r.record
	if r.approvedFailure != nil {
		r.record.Result, r.record.Error = state.Failed, r.approvedFailure.With("what is left is held again: %s", reason.Message)
		if r.approvedFailure.Code.Class() == failure.Transient { // whose advice promises a retry
			r.record.Error = r.record.Error.Advise("Such a failure often passes by itself, but it has used the approval up. Approve what is left.")
		}
		t.notifyOfFailure(r.record)
	}

	// Whoever was told of a hold will see its newest plan, unless they have
	// rejected it and stopped looking.
	news := t.memory.Announced != notify.Held || !sameReason || !asBefore && was.RejectedBy != ""
	if r.state == Rechecking && asBefore && !news {
		t.saveMemory()
		return
	}
	if news {
		t.notify(notify.Held, asHeld)
	}
	t.markOutOfStep(r.record)
	t.record(r.record)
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
		return // the hold stands until a recheck gets far enough to say otherwise
	}
	if t.memory.Hold != nil && r.gotPast(t.memory.Hold) {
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

// gotPast reports whether a run that failed shows a hold to be out of date. One
// that was kept from looking shows nothing, and must not erase a rejection.
func (r *run) gotPast(hold *state.Hold) bool {
	code := r.record.Error.Code
	switch {
	case r.stage == changing:
		return true
	case r.stage == waitingToBegin:
		return false
	case hold.Plan != nil: // only a plan that passes its review shows that
		return false
	}
	keptFromLooking := code.IsOutage() || code == failure.ACLDenied || code == failure.SessionInvalidated ||
		code == failure.LockHeld || code == failure.Interrupted
	return !keptFromLooking
}

// record puts a run that has ended into the history.
func (t *Task) record(record state.Run) {
	t.recent = withRuns(t.recent, record)
	t.emit(Save{Memory: t.memory, Run: &record})
	t.emit(Ended{record})
}

func planID(plan *state.Plan) string {
	if plan == nil {
		return ""
	}
	return plan.ID
}
