package machine

import (
	"github.com/lockstep-sync/lockstep/internal/notify"
	"github.com/lockstep-sync/lockstep/state"
)

// A notification goes out when a task's condition changes. Memory.Announced is
// the condition in the last one, and is empty for a task that is well.

func (t *Task) notifyOfFailure(record state.Run) {
	if t.memory.Announced != notify.Failed {
		t.notify(notify.Failed, record)
	}
}

func (t *Task) notifyOfDrift(record state.Run) {
	if t.memory.Announced != notify.Drifted {
		t.notify(notify.Drifted, record)
	}
}

// notifyOfRecovery says nothing after drift, whose repair is routine.
func (t *Task) notifyOfRecovery(record state.Run) {
	if was := t.memory.Announced; was == notify.Failed || was == notify.Held {
		t.notify(notify.Recovered, record)
	}
	t.memory.Announced = ""
}

func (t *Task) notify(kind string, record state.Run) {
	t.memory.Announced = kind
	e := notify.Event{Kind: kind, Task: t.options.Name, RunID: record.ID}
	switch kind {
	case notify.Recovered:
		e.Message = "The task is in step again."
	case notify.Drifted:
		e.Message = "The infrastructure was changed outside Terraform. A repair means " + t.memory.Drift.Counts.String() + "."
		e.Advice = "Run `lockstep task run " + t.options.Name + "` to repair it."
		if t.repairsDrift() {
			e.Advice = "Lockstep is repairing it. Find out what made the change."
		}
	default:
		e.Code, e.Message, e.Advice = record.Error.Code, record.Error.Message, record.Error.Advice
	}
	t.emit(Notify{e})
}
