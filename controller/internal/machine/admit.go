package machine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// ErrRefused is matched by the error of a request that can't be met.
var ErrRefused = errors.New("refused")

// ErrStopped answers a request for a task that will not be run again.
var ErrStopped = failure.New(failure.Interrupted, "the task was deleted, or the daemon is stopping")

type refusal string

func (r refusal) Error() string { return string(r) }
func (r refusal) Unwrap() error { return ErrRefused }

// Refuse returns an error that matches ErrRefused.
func Refuse(format string, args ...any) error { return refusal(fmt.Sprintf(format, args...)) }

// RequestID ties a Reply to its Request.
type RequestID uint64

// RequestKind is what an operator wants.
type RequestKind string

// The kinds of request. All but the last two cause a run, with the trigger of the same name.
const (
	AskRun      = RequestKind(state.TriggerManual)
	AskApprove  = RequestKind(state.TriggerApproval)
	AskUpgrade  = RequestKind(state.TriggerUpgrade)
	AskRollback = RequestKind(state.TriggerRollback)
	AskDestroy  = RequestKind(state.TriggerDestroy)
	AskReject   = RequestKind("rejection")
	AskCancel   = RequestKind("cancellation")
)

// Request is something that an operator wants of a task.
type Request struct {
	ID   RequestID
	Kind RequestKind
	By   string
	// Plan is the ID of the plan that was shown. An approval, a rejection or a
	// destroy that names one is for no other.
	Plan     string
	Hold     string          // the ID of the hold that was shown; the request is for no other
	Versions string          // the ID of the versions that were shown; an upgrade is to no others
	To       *state.Versions // those of a rollback, or of an upgrade that is not just to the newest
	State    state.Choice    // approves a state_conflict
	// Run is the ID of the run that was shown. A cancellation that names one is for no other.
	Run string
	// Join lets a request for a run be met by the run in progress, if the task's
	// newest definition has caused that.
	Join bool
	// Override lets its run pass freezes and pauses.
	Override bool
	// Only has the IDs of those that were shown. An override that names any passes no others.
	Only []string
	// Guarded marks a destroy that no person has asked for, and that the task's guards judge.
	Guarded bool

	asked    time.Time
	approval *state.Approval // what an approval allows, as Admit found the hold
}

// Admit decides at once whether a request is accepted, and ties an approval or
// a rejection to the hold that the operator can see. latest is the task's newest
// definition, which the View may not have caught up with.
//
// A request that is accepted is never just dropped.
func (v View) Admit(latest *roster.Definition, r Request) (Request, error) {
	name := latest.Task.Name
	if r.Kind == AskCancel {
		return v.admitCancellation(name, r)
	}
	if r.Kind == AskReject && v.onlyWithdraws(r) {
		r.Plan = "" // there is nothing to reject, but the approval is withdrawn
		return r, nil
	}
	if r.Kind == AskApprove || r.Kind == AskReject {
		if err := fitsHold(name, r, v.Hold); err != nil {
			return r, err
		}
		r.Plan = planID(v.Hold.Plan)
	}
	if r.Kind == AskApprove {
		r.approval = approvalOf(v.Hold, r)
	}

	switch {
	case r.Kind == AskRollback && v.Hold != nil && v.Hold.Upgrade != nil && !v.Hold.Upgrade.Rollback:
		return r, Refuse("task %q has not taken up its upgrade, which is held; `lockstep task reject %[1]s` takes that back", name)
	case !latest.Task.Enabled && r.Kind != AskDestroy && r.Kind != AskReject:
		return r, errDisabled(name)
	case v.outage != nil && v.definition == latest && r.Kind != AskReject:
		return r, v.outage.With("the request was not accepted; ask again once Consul answers")
	case v.definition == latest:
		return r, gateRefusal(v.Gate, r, name)
	}
	return r, nil
}

// onlyWithdraws reports whether a rejection is for an approval, and for no plan that is held.
func (v View) onlyWithdraws(r Request) bool {
	if r.Hold == "" || v.Hold != nil && r.Hold == v.Hold.ID {
		return (v.Hold == nil || v.Hold.Plan == nil) && (len(v.Approvals) > 0 || v.Removal != nil)
	}
	return slices.ContainsFunc(v.Approvals, func(approval state.Approval) bool { return approval.Hold == r.Hold })
}

func fitsHold(task string, r Request, hold *state.Hold) error {
	isChoice := r.State == state.Restore || r.State == state.Fresh
	switch {
	case hold == nil:
		return Refuse("task %q is not held", task)
	case r.Hold != "" && r.Hold != hold.ID:
		return Refuse("task %q is no longer held for what was shown; look at it again", task)
	case r.Plan != "" && r.Plan != planID(hold.Plan):
		return Refuse("%s is not the plan that task %q is held for; look at it again", r.Plan, task)
	case r.Kind == AskReject && hold.Plan == nil:
		return Refuse("task %q is held for %s, and has no plan to reject", task, hold.Reason.Code)
	case r.Kind == AskApprove && isChoice != (hold.Reason.Code == failure.StateConflict):
		return Refuse("task %q is held for %s; a state_conflict, and nothing else, is approved with the state restore or fresh", task, hold.Reason.Code)
	}
	return nil
}

func errDisabled(task string) error { return Refuse("task %q is disabled", task) }
