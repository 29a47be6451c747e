package machine

import "github.com/lockstep-sync/lockstep/internal/failure"

// admitCancellation ties a cancellation to the run in progress.
func (v View) admitCancellation(task string, r Request) (Request, error) {
	switch {
	case r.Run != "" && r.Run != v.RunID:
		return r, errRunEnded(task)
	case v.RunID == "":
		return r, Refuse("task %q has no run in progress", task)
	}
	r.Run = v.RunID
	return r, nil
}

func errRunEnded(task string) error {
	return Refuse("that run of task %q has ended, so nothing was cancelled", task)
}

// cancel carries out a request to interrupt the run in progress.
func (t *Task) cancel(request Request) {
	r := t.run
	if r == nil || r.record.ID != request.Run {
		t.refuse(request, errRunEnded(t.options.Name))
		return
	}
	t.interrupt(r, failure.New(failure.Interrupted, "the run was cancelled by %s", request.By).
		Advise("The task runs again on a change, or at retry.max. Use `lockstep task run` to hurry that, or `lockstep task disable` to prevent it."))
	if r.state != Checking && (len(t.memory.Approvals)+len(r.reservedApprovals) > 0 || t.memory.Removal != nil) { // or the next run would do what somebody has just stopped
		t.log(Info, "the approval has ended with its run", "by", request.By)
		t.memory.Approvals, r.reservedApprovals = nil, nil
		t.endRemoval()
		t.saveMemory()
	}
	t.emit(Reply{To: request.ID, Run: r.record})
}

// interrupt ends a run, even one whose Terraform has begun.
func (t *Task) interrupt(r *run, cause *failure.Error) {
	if r.cancelled {
		return
	}
	r.cancelled = true
	t.log(Warn, "the run is being interrupted", "run", r.record.ID, "reason", cause.Message)
	t.reportStart(r) // so that it is put on record, and its data tried again
	t.callOff(cause)
	if r.phase.isUnderWay() {
		t.emit(Interrupt{cause})
	}
}

// callOff ends the waits of the run in progress, and denies it further attempts.
func (t *Task) callOff(cause *failure.Error) {
	if r := t.run; r != nil && !r.calledOff {
		r.calledOff = true
		if r.phase.isUnderWay() {
			t.emit(CallOff{cause})
		}
	}
}
