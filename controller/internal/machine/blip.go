package machine

import (
	"maps"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
)

// This file has the task's part in waiting out a blip. The roster keeps the missing
// instances in every run, and these rules say when there is to be one.

// blipIsAllThatChanged reports whether a run would only apply again what the device has.
func (t *Task) blipIsAllThatChanged() bool { return t.consul.digests.KeepsMissing && t.hasApplied() }

// blipWaitIsOver reports whether some removals have waited for the buffer's max, and no run has tried them.
func (t *Task) blipWaitIsOver() bool {
	overdue := t.consul.digests.Overdue
	return overdue != 0 && overdue != t.backlog.tried.Overdue
}

// blipNeedsRun reports whether the latest run kept missing instances, and a wait has ended since, one way or
// the other. That causes a run even where instances trigger none, or the removal would wait for the next tick.
// So does the question about instances that Consul has lost, which only a run asks.
func (t *Task) blipNeedsRun() bool {
	return t.backlog.tried.KeepsMissing && (!t.consul.digests.KeepsMissing || t.blipWaitIsOver()) ||
		t.blipWaitIsOver() && t.desired.Roster.Unreturned() != nil
}

// noteUnreturned keeps the waits that an attempt has begun or ended for what Consul has lost, whatever else has come of it.
func (t *Task) noteUnreturned(waits map[string]time.Time) {
	if !maps.Equal(t.memory.Timers.Unreturned, waits) {
		t.memory.Timers.Unreturned = waits
		t.invalidateDesired()
		t.saveMemory()
	}
}

// stopWaitingForMissing ends a blip's wait for an operator who asks for a run, which waits for no buffer period.
func (t *Task) stopWaitingForMissing() {
	if len(t.memory.Timers.Missing) > 0 {
		t.memory.Timers = roster.EndMissingWaits(t.memory.Timers)
		t.decide()
	}
}
