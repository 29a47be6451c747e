package machine

import (
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// An approval answers one question, once. It outlives the task's next hold, which may
// ask another. It ends when Terraform acts on it, when its question changes, when it is
// withdrawn or too old, when its run is cancelled, and when the task is disabled.

func approvalOf(hold *state.Hold, r Request) *state.Approval {
	approval := &state.Approval{By: r.By, Code: hold.Reason.Code, Input: hold.Input, State: r.State, Hold: hold.ID, Subject: hold.Reason.Subject}
	if hold.Plan != nil {
		approval.Plan, approval.ChangesDigest = hold.Plan.ID, hold.Plan.ChangesDigest
	}
	return approval
}

// storeApproval adds a request's approval to the task's. They all expire together, since they are for one run.
func (t *Task) storeApproval(request Request) {
	approvals := guard.Approvals(t.memory.Approvals).With(*request.approval)
	for i := range approvals {
		approvals[i].Expires = request.asked.Add(state.ApprovalLifetime)
	}
	t.memory.Approvals = approvals
	t.saveMemory()
}

// pendingApprovals returns the approvals that have been given and not used yet, the latest last.
func (t *Task) pendingApprovals() []state.Approval {
	pending := t.memory.Approvals
	for _, request := range t.requests {
		if request.approval != nil {
			pending = guard.Approvals(pending).With(*request.approval)
		}
	}
	return pending
}

func (t *Task) hasApprovals() bool {
	return len(t.pendingApprovals()) > 0 || t.memory.Removal != nil || t.run != nil && len(t.run.reservedApprovals) > 0
}

// approvalsExpire returns when the stored approvals expire, or never.
func (t *Task) approvalsExpire() time.Time {
	if len(t.memory.Approvals) == 0 || t.ownership != owned {
		return never
	}
	return t.memory.Approvals[0].Expires
}

func (t *Task) removalExpires() time.Time {
	if t.memory.Removal == nil || t.ownership != owned {
		return never
	}
	return t.memory.Removal.Expires
}

// abortRemoval ends an approved removal, and interrupts any run that has yet to act on it.
func (t *Task) abortRemoval(why string) {
	if r := t.run; r.mayYetUseApproval() {
		t.interrupt(r, failure.New(failure.Interrupted, "the approval of a removal has ended, since %s", why))
	}
	t.endRemoval()
	t.saveMemory()
}

// endApprovals drops all approvals. For a disabled task, it also refuses the requests for them that are waiting.
func (t *Task) endApprovals(why *failure.Error) {
	t.log(Warn, "an approval has ended before it was used", "reason", why.Message)
	t.interruptIfApproved(why)
	if t.run != nil {
		t.run.reservedApprovals = nil
	}
	t.memory.Approvals = nil
	if t.isDisabled() {
		t.endRemoval()
		t.refuseApprovals(errDisabled(t.options.Name))
	}
	t.saveMemory()
}

// endRemoval drops what is left of an approved removal, and keeps the run in progress from storing it again.
func (t *Task) endRemoval() {
	t.memory.Removal = nil
	if t.run != nil {
		t.run.removalEnded = true
	}
}

// removalIsUndone reports whether an instance of an approved removal is back in Consul. If it leaves again, that is another change.
func (t *Task) removalIsUndone() bool {
	removal, answer := t.memory.Removal, t.consul.seen.Answer
	if removal == nil || answer == nil {
		return false
	}
	inConsul := answer.InstanceKeys()
	return slices.ContainsFunc(removal.Keys, func(key string) bool { return inConsul[key] })
}

// refuseApprovals refuses the approval requests that are waiting.
func (t *Task) refuseApprovals(err error) {
	for _, request := range t.takeRequests() {
		if request.Kind == AskApprove {
			t.refuse(request, err)
		} else {
			t.requests = append(t.requests, request)
		}
	}
}

// mayYetUseApproval reports whether there is a run that is to apply, and has not begun to change things.
func (r *run) mayYetUseApproval() bool {
	return r != nil && r.phase == preparing && r.state != Checking && !r.destroys()
}

// interruptIfApproved stops a run that carries an approval, unless it has begun to change things.
func (t *Task) interruptIfApproved(why *failure.Error) {
	if r := t.run; r.mayYetUseApproval() && (len(t.memory.Approvals) > 0 || t.memory.Removal != nil) {
		t.interrupt(r, why)
	}
}

// reserveApprovals moves the approvals to the run, so that they count as used while Terraform changes things.
func (t *Task) reserveApprovals(r *run) {
	if len(t.memory.Approvals) > 0 {
		t.memory.Hold = withoutOverruledRejection(t.memory.Hold, t.memory.Approvals)
		r.reservedApprovals, t.memory.Approvals = t.memory.Approvals, nil
	}
}

// withoutOverruledRejection drops a hold's rejection if it has been approved since. A rejection withdraws the approvals before it.
func withoutOverruledRejection(hold *state.Hold, approvals []state.Approval) *state.Hold {
	if hold == nil || hold.RejectedBy == "" || !slices.ContainsFunc(approvals, func(approval state.Approval) bool { return approval.Hold == hold.ID }) {
		return hold
	}
	overruled := *hold
	overruled.RejectedBy = ""
	return &overruled
}

// restoreApprovals moves the reserved approvals back, for the outcome to say whether they were used.
func (t *Task) restoreApprovals(r *run) {
	if len(r.reservedApprovals) > 0 {
		t.memory.Approvals, r.reservedApprovals = r.reservedApprovals, nil
	}
}

// spendApprovals drops the approvals that Terraform has acted on.
func (t *Task) spendApprovals(result workspace.Result) {
	had := len(t.memory.Approvals)
	switch {
	case result.Started:
		t.memory.Approvals, t.onConflict = nil, nil
	case result.ConflictSettled:
		t.memory.Approvals, t.onConflict = guard.Approvals(t.memory.Approvals).Without(failure.StateConflict), nil
	}
	if len(t.memory.Approvals) < had {
		t.saveMemory() // or a kill before the run's end would bring them back
	}
}
