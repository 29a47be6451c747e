package attempt

import "github.com/lockstep-sync/lockstep/state"

// catchUpWith goes by the memory of another host that has changed the device. Any data is checked again, against what that applied.
func (a *Attempt) catchUpWith(newer state.Memory) {
	a.Memory = a.Memory.CaughtUpWith(newer)
	a.previous, a.outcome.Baseline, a.outcome.Timers = a.Memory.Applied.Data(), a.Memory.Applied, a.Memory.Timers
	a.reading, a.unvouched, a.beforeIntent = nil, nil, nil
}
