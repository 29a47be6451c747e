package attempt

import (
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// This file has what an attempt does after Consul has lost its data.

// copyWait is how long a member waits for another to write a state back, before it asks an operator.
const copyWait = 30 * time.Second

// awaitReturn keeps the instances that a checked reading lacks, if Consul has lost data since they were applied.
func (a *Attempt) awaitReturn(reading Reading) {
	if a.outcome.Baseline.Rewind != nil {
		if a.Memory.Applied.Rewind == nil { // it is a new loss, so every wait begins again
			a.Memory.Timers.Unreturned = nil
		}
		a.Memory.Timers = roster.AwaitReturn(a.now, a.Memory.Timers, a.appliedInstances(), reading.InstanceKeys())
	}
	a.outcome.Timers.Unreturned = a.Memory.Timers.Unreturned
}

// canKeepMissing reports whether all that a reading lacks is known in full. What a failed apply may have added is not.
func (a *Attempt) canKeepMissing(reading Reading) bool {
	if len(a.Memory.Device.Touched) == 0 {
		return true
	}
	inConsul := reading.InstanceKeys()
	for key := range a.Memory.Device.Touched {
		if _, isApplied := a.appliedInstances()[key]; !isApplied && !inConsul[key] {
			return false
		}
	}
	return true
}

// hasMissedLoss reports whether only the workspace shows a loss of Consul's data, by a state or a ledger that had gone
// back. Consul's indexes soon pass the old ones, and until then a watch may still show what was lost.
func (a *Attempt) hasMissedLoss() bool {
	return a.facts.Restored && !a.hasReadAfterLoss && !a.hasBegunApply && a.Destroy == nil
}

// suspectLoss has the next read checked as after a loss.
func (a *Attempt) suspectLoss() { a.outcome.Baseline.Rewind, a.reading = &snapshot.Rewind{}, nil }

// applyAfterLoss checks the data again, and decides again.
func (a *Attempt) applyAfterLoss() *failure.Error {
	a.suspectLoss()
	if err := a.prepare(); err != nil {
		return err
	}
	return a.apply(a.desired.Data, a.newCase())
}

// awaitsCopy reports whether a lost state is worth waiting for. Once an operator has been asked, each recheck looks only once.
func (a *Attempt) awaitsCopy(err *failure.Error) bool {
	isAsked := a.Memory.Hold != nil && a.Memory.Hold.Reason.Has(failure.StateConflict)
	return err.Has(failure.StateConflict) && a.facts.AwaitsCopy && !isAsked
}
