package machine

import "github.com/lockstep-sync/lockstep/state"

// Recalled is the memory of another host that has changed the device, which the attempt has found under its lock.
type Recalled struct{ Memory state.Memory }

func (e Recalled) happen(t *Task) {
	t.memory = t.memory.CaughtUpWith(e.Memory)
	if t.run.state == Rechecking && t.memory.Hold == nil {
		t.run.state = Running
	}
	t.forgetDesired()
	t.saveMemory()
}
