package machine

import (
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

func (t *Task) takeRequests() []Request {
	taken := t.requests
	t.requests = nil
	return taken
}

// runRequests begins a run for a destroy by itself, or else for all that is waiting. A run has
// one set of versions, so a second upgrade or rollback waits for the next, with all that came after it.
func (t *Task) runRequests() {
	requests := t.takeRequests()
	if i := slices.IndexFunc(requests, func(r Request) bool { return r.Kind == AskDestroy }); i >= 0 {
		t.requests = slices.Concat(requests[:i], requests[i+1:])
		requests = requests[i : i+1]
	}
	move := slices.IndexFunc(requests, Request.movesVersions)
	if next := slices.IndexFunc(requests[move+1:], Request.movesVersions); next >= 0 {
		requests, t.requests = slices.Clip(requests[:move+1+next]), requests[move+1+next:]
	}
	for _, request := range requests {
		if request.approval != nil {
			t.storeApproval(request)
		}
	}
	if slices.ContainsFunc(requests, func(r Request) bool { return r.Kind == AskRun }) {
		t.stopWaitingForMissing()
	}
	first := requests[0]
	t.beginRun(state.TriggerKind(first.Kind), first.By)
	t.run.requests = requests
	t.noteOverrides(t.run)
	if move >= 0 {
		t.run.upgrade = &workspace.Upgrade{Shown: requests[move].Versions, To: requests[move].To}
	}
	if first.Kind == AskDestroy {
		t.run.destroy = &guard.Destroy{Shown: first.Plan, Guarded: first.Guarded}
	}
}

// refusalOf returns why a request that has waited can no longer be met, or nil.
func (t *Task) refusalOf(r Request) error {
	hold, name := t.memory.Hold, t.options.Name
	switch {
	case r.Kind == AskReject && r.Plan == "" && !t.hasApprovals():
		return Refuse("the approval for task %q has been used, or has ended", name)
	case r.Kind == AskReject && r.Plan != "" && (hold == nil || planID(hold.Plan) != r.Plan):
		return Refuse("task %q is no longer held for plan %s", name, r.Plan)
	case r.Kind == AskApprove && t.reached(r.asked.Add(state.ApprovalLifetime)):
		return Refuse("the approval for task %q has expired", name)
	case r.Kind == AskApprove && (hold == nil || hold.ID != r.approval.Hold):
		return Refuse("task %q is no longer held for what was approved; look at it again", name)
	case (r.Kind == AskRun || r.Kind == AskApprove || r.movesVersions()) && t.isDisabled():
		return errDisabled(name)
	}
	return gateRefusal(t.desired.Gate, r, name)
}

func (t *Task) hasRequestsThatNeedNoRun() bool {
	return slices.ContainsFunc(t.requests, func(r Request) bool { return r.Kind == AskReject || t.refusalOf(r) != nil })
}

// answerRequestsThatNeedNoRun carries out the rejections, and refuses what can no longer be met.
func (t *Task) answerRequestsThatNeedNoRun() {
	for _, request := range t.takeRequests() {
		switch err := t.refusalOf(request); {
		case err != nil && request.Kind == AskReject && t.memory.Removal != nil: // it came while the plan was being applied
			t.abortRemoval("it was rejected")
			t.refuse(request, Refuse("%v, but the approval for the rest of its removal is withdrawn", err))
		case err != nil:
			t.refuse(request, err)
		case request.Kind == AskReject:
			t.reject(request)
		default:
			t.requests = append(t.requests, request)
		}
	}
}

// refuse answers a request with an error. It logs that too, since a caller who did not wait has been told that the request was accepted.
func (t *Task) refuse(request Request, err error) {
	if request.approval != nil {
		stored := guard.Approvals(t.memory.Approvals).On(request.approval.Code)
		if stored != nil && stored.Expires.Equal(request.asked.Add(state.ApprovalLifetime)) { // its run was called off
			t.memory.Approvals = guard.Approvals(t.memory.Approvals).Without(stored.Code)
			t.saveMemory()
		}
	}
	t.log(Warn, "a request was refused", "kind", string(request.Kind), "by", request.By, "error", err.Error())
	t.emit(Reply{To: request.ID, Err: err})
}

var errRejectionUnsaved = failure.New(failure.HostError, "the rejection could not be saved").Advise("Reject the plan again.")

// reject turns the held plan down, and withdraws the approvals that came before the rejection.
func (t *Task) reject(rejection Request) {
	t.memory.Approvals, t.memory.Removal = nil, nil
	withdrawn := Refuse("the approval was withdrawn by %s before it was used", rejection.By)
	if rejection.Plan == "" {
		t.log(Info, "the approval was withdrawn", "by", rejection.By)
	} else {
		t.memory.Hold = new(*t.memory.Hold)
		t.memory.Hold.RejectedBy = rejection.By
		withdrawn = Refuse("plan %s was rejected by %s before it was applied", rejection.Plan, rejection.By)
		t.log(Info, "the held plan was rejected", "plan", rejection.Plan, "by", rejection.By)
		t.takeUpgradeBack()
	}
	t.saveMemory()
	t.refuseApprovals(withdrawn)
	t.emit(Reply{To: rejection.ID, IfUnsaved: errRejectionUnsaved})
}

const (
	adviceApprovalKept = "Don't approve again. `lockstep task show` has the result once that run has ended."
	adviceNotDestroyed = "Nothing was destroyed. Ask for the destroy again."
)

var (
	errApprovalKept = failure.New(failure.Interrupted, "the task moved or the daemon stopped before the run began; the approval stands for the task's next run").
			Advise(adviceApprovalKept)
	errApprovalUnsaved = failure.New(failure.Interrupted, "the run had not begun, and the approval could not be saved for the next").
				Advise("If the task is still held, approve it again.")
	errDestroyCalledOff = failure.New(failure.Interrupted, "the task moved or the daemon stopped before the destroy began").
				Advise(adviceNotDestroyed)
)

// postponeRequests settles what was accepted just before Consul went away. A
// run or an approval is carried out once it is back. Nobody is kept waiting for that.
func (t *Task) postponeRequests(cause *failure.Error) {
	for _, request := range t.takeRequests() {
		reply := Reply{To: request.ID, Err: cause.With("the run has not begun, and will once Consul answers")}
		switch request.Kind {
		case AskDestroy:
			calledOff := cause.With("the destroy had not begun").Advise(adviceNotDestroyed)
			t.callOffDestroy(request, calledOff)
			t.emit(Reply{To: request.ID, Err: calledOff})
			continue
		case AskUpgrade, AskRollback:
			t.emit(Reply{To: request.ID, Err: cause.With("the task keeps its versions; ask again once Consul answers")})
			continue
		case AskApprove:
			t.storeApproval(request)
			reply.Err = cause.With("the approval stands for the run that begins once Consul answers").Advise(adviceApprovalKept)
		}
		t.backlog.due = dueRun{kind: state.TriggerKind(request.Kind), by: request.By}
		t.emit(reply)
	}
}

// handOverRequests settles what is waiting as the task leaves. The next owner
// starts with a run, so a request for one loses nothing.
func (t *Task) handOverRequests(askNextOwner error) {
	t.answerRequestsThatNeedNoRun()
	for _, request := range t.takeRequests() {
		reply := Reply{To: request.ID, Err: askNextOwner}
		switch request.Kind {
		case AskDestroy:
			t.callOffDestroy(request, errDestroyCalledOff)
		case AskApprove:
			// It is not for the next owner to be asked: made again, an approval
			// could meet a hold that nobody has seen.
			t.storeApproval(request)
			reply.Err, reply.IfUnsaved = errApprovalKept, errApprovalUnsaved
		}
		t.emit(reply)
	}
}

// callOffDestroy puts in the history a destroy that never began. None is left
// pending, to strike at a time that nobody chose.
func (t *Task) callOffDestroy(request Request, why *failure.Error) {
	t.log(Warn, "a destroy was called off before it began", "by", request.By)
	if t.current == nil {
		return // the task's memory may not have been read, and must not be written
	}
	record := t.newRecord(state.Trigger{Kind: state.TriggerDestroy, By: request.By})
	record.End, record.Result, record.Error = t.now, state.Interrupted, why
	t.recent = withRuns(t.recent, record)
	t.emit(Save{Memory: t.memory, Run: &record})
}
