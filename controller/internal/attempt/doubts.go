package attempt

import (
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// This file has what an attempt does about the creates in doubt. While their question is open, no run succeeds and no
// destroy begins. A run applies all else, and is sure of the instances that those creates don't concern.

// askAboutDoubts lets the creates in doubt go ahead if an operator has said so. Otherwise the workspace withholds them.
func (a *Attempt) askAboutDoubts() *failure.Error {
	if question := a.facts.InDoubt; question != nil && a.Destroy != nil {
		return question.With("a destroy would leave such an object on the device, so nothing is destroyed")
	}
	approval := a.Approvals.OfDoubts(a.facts.InDoubt)
	a.options.CreateInDoubt = approval != nil
	if approval != nil {
		a.outcome.ApprovedBy = approval.By
	}
	return nil
}

// isHeldAsBefore reports whether an earlier run has ended with this very question, on this very data, and nothing has happened since.
func (a *Attempt) isHeldAsBefore() bool {
	hold, isUntouched := a.Memory.Hold, !a.repaired && !a.hasBegunApply && a.Memory.HooksDue == nil
	return hold != nil && hold.Reason.Subject == a.facts.InDoubt.Subject && hold.Input == a.desired.Digests.All && isUntouched
}

// noteWithheld works out what the device has after an apply that has finished with all but the withheld resources.
func (a *Attempt) noteWithheld(unfinished []string) {
	wanted := a.spec.Data.Services
	if a.withheldInstances = roster.WithheldInstances(unfinished, a.appliedInstances(), wanted); a.withheldInstances == nil {
		a.noteFailedApply(unfinished, nil)
		return
	}
	a.outcome.Reached, a.mustInspectDevice = roster.WithChanges(wanted, a.appliedInstances(), a.withheldInstances), false
	a.Memory.Device = roster.MarkUnsure(a.now, a.Memory.Device, a.withheldInstances, a.appliedInstances(), wanted)
}

// markCreatesInDoubt marks the instances that wait for the answer. It keeps up the question
// about a create that the module no longer asks for, since nothing would ever delete its object.
func (a *Attempt) markCreatesInDoubt(hasApplied bool) {
	facts := a.facts
	if hasApplied && facts.InDoubt != nil && a.openWithoutRepair() == nil && !a.facts.DeadRun { // an import or an approval may have settled it
		facts = a.facts
	}
	if facts.InDoubt == nil {
		a.Memory.Device = roster.MarkInDoubt(a.Memory.Device, nil)
		return
	}
	strays := roster.LeftWhileInDoubt(a.Memory.Device, facts.Doubted, a.appliedInstances(), a.desired.Data.Services)
	a.Memory.Device = roster.MarkInDoubt(a.Memory.Device, slices.Concat(a.withheldInstances, strays))
	if hasApplied && a.outcome.Omission == nil {
		a.outcome.Omission = facts.InDoubt.With("the module no longer asks for it, so nothing would ever delete it")
	}
}
