package machine

import (
	"cmp"

	"github.com/lockstep-sync/lockstep/controller/internal/attempt"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// StateDoubted says that the task's state is lost, or has been written back or by a job, as seen outside any run.
type StateDoubted struct {
	Conflict *failure.Error // set if only an operator can mend it
}

// stateDoubt is a StateDoubted that is still to be acted on.
type stateDoubt struct {
	StateDoubted
	beforeRun bool // it came before the attempt in progress read the state
}

func (e StateDoubted) happen(t *Task) {
	if t.ownership == owned {
		t.stateDoubt = &stateDoubt{StateDoubted: e}
		t.markDeviceUntraced()
		t.yieldDriftCheck()
	}
}

func (t *Task) markDeviceUntraced() {
	t.memory.Device.Untraced = true
	t.memory.OutOfStep = cmp.Or(t.memory.OutOfStep, t.now)
}

// noteStateAboutToBeRead is called once an attempt has its lock.
func (t *Task) noteStateAboutToBeRead() {
	if t.stateDoubt != nil {
		t.stateDoubt.beforeRun = true
	}
}

// noteStateRead ends a doubt that an attempt has looked into for itself.
func (t *Task) noteStateRead(o attempt.Outcome) {
	if t.stateDoubt != nil && t.stateDoubt.beforeRun && o.Result.StateVersion != nil {
		t.stateDoubt = nil
	}
}

// actOnStateDoubt has a run read the state and the device. Where no run may begin, it asks the question itself.
func (t *Task) actOnStateDoubt() {
	conflict, hold := t.stateDoubt.Conflict, t.memory.Hold
	t.stateDoubt = nil
	t.markDeviceUntraced()
	if conflict != nil && hold != nil && hold.Reason.Has(failure.StateConflict) {
		return
	}
	t.backlog.due = dueRun{kind: cmp.Or(t.backlog.due.kind, state.TriggerRetry), by: t.backlog.due.by}
	t.backlog.retries.omitted = true // so that the run does more than repeat its hooks
	if conflict == nil || !t.desired.Blocked || t.isDisabled() {
		t.saveMemory()
		return
	}
	t.concludeWithoutAttempt(state.TriggerRetry, conflict)
}
