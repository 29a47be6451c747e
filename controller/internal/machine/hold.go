package machine

import (
	"cmp"
	"time"

	"github.com/lockstep-sync/lockstep/config"
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has how a run ends in a hold, and how long the hold lasts.

func (t *Task) hold(r *run) {
	r.record.Result = state.Held
	reason, was := r.record.Error, t.memory.Hold
	hold, sameReason, sameQuestion := t.newHold(r)
	t.memory.Hold, t.memory.Approvals = hold, guard.Approvals(t.memory.Approvals).Without(reason.Code)
	t.backlog.nextRetry = t.now.Add(holdPause(reason, t.policy()))
	if r.isInRollout() {
		t.backlog.nextRetry = t.now // with the task's own versions
	}
	asHeld := r.record
	if r.approvedFailure != nil {
		t.showApprovedFailure(r)
	}

	// Whoever was told of a hold will see its newest plan, unless they have
	// rejected it and stopped looking.
	isNews := t.memory.Announced != notify.Held || !sameReason || !sameQuestion && was.RejectedBy != ""
	if r.state == Rechecking && sameQuestion && !isNews {
		t.saveMemory()
		return
	}
	if isNews {
		t.notify(notify.Held, asHeld)
	}
	t.markOutOfStep(r.record)
	t.record(r.record)
}

// newHold returns the hold that a run ends in, and how that compares with the one that the task has.
func (t *Task) newHold(r *run) (hold *state.Hold, sameReason, sameQuestion bool) {
	reason, was := r.record.Error, t.memory.Hold
	hold = &state.Hold{Reason: reason, Since: t.now, Plan: r.outcome.Plan, Input: t.backlog.tried.All, Swapped: r.outcome.Swapped}
	for _, question := range r.outcome.Questions {
		hold.Next = append(hold.Next, question.ForTask(t.options.Name))
	}
	if r.upgrade != nil && !r.isInRollout() {
		hold.Upgrade = r.upgrade.To
	}
	sameReason = was != nil && was.Reason.Code == reason.Code
	sameQuestion = sameReason && was.Plan.Same(hold.Plan) && (hold.Plan == nil || was.Reason.Subject == reason.Subject)
	if sameReason {
		hold.Since, hold.Resources = was.Since, was.Resources
	}
	hold.Resources = cmp.Or(hold.Resources, r.outcome.Resources)
	if sameQuestion && hold.Plan != nil { // it keeps the ID that an operator may be reading
		hold.RejectedBy, hold.Plan = was.RejectedBy, new(*hold.Plan)
		hold.Plan.ID = was.Plan.ID
	}
	hold.ID = hold.NewID()
	return hold, sameReason, sameQuestion
}

// forgetHeldSwap has the next attempt try a swap in place again, and not begin by taking its instances off.
func (t *Task) forgetHeldSwap() {
	if hold := t.memory.Hold; hold != nil && hold.Swapped != nil {
		t.memory.Hold = new(*hold)
		t.memory.Hold.Swapped = nil
	}
}

// showApprovedFailure records a held run as failed, if the rest is held only because a failure has used the approval up.
func (t *Task) showApprovedFailure(r *run) {
	r.record.Result, r.record.Error = state.Failed, r.approvedFailure.With("what is left is held again: %s", r.record.Error.Message)
	if r.approvedFailure.Code.Class() == failure.Transient { // whose advice promises a retry
		r.record.Error = r.record.Error.Advise("Such a failure often passes by itself, but it has used the approval up. Approve what is left.")
	}
	t.notifyOfFailure(r.record)
}

// heldPause is how often a hold whose cause can go away unseen is rechecked.
const heldPause = 5 * time.Second

// holdPause is the time until a held task is rechecked, if its data stays as it is.
func holdPause(reason *failure.Error, policy *config.Policy) time.Duration {
	switch code := reason.Code; {
	case code == failure.InputsUntrusted && reason.Subject != roster.UnreturnedSubject: // a mended ACL policy moves no index
		return heldPause
	case code == failure.StateConflict || code == failure.ResourceTainted || code == failure.StateShared: // an operator may have mended it elsewhere
		return min(2*heldPause, policy.Retry.Max)
	case code == failure.AwaitsDependency: // a restored state has the same outputs, so nothing wakes the task
		return min(2*heldPause, policy.Retry.Max)
	case policy.Drift.Interval > 0:
		return min(policy.Drift.Interval, max(policy.Retry.Max, time.Minute))
	}
	return max(policy.Retry.Max, time.Minute)
}

// showsHoldIsOutdated reports whether a run that failed shows a hold to be out of date. One
// that was kept from looking shows nothing, and must not erase a rejection.
func (r *run) showsHoldIsOutdated(hold *state.Hold) bool {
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

func planID(plan *state.Plan) string {
	if plan == nil {
		return ""
	}
	return plan.ID
}
