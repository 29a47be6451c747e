package attempt

import (
	"cmp"

	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/internal/snapshot"
)

// preview makes the plan that a run would, and notes in it why a run would not apply it.
func (a *Attempt) preview() *failure.Error {
	return a.underLock(Lock{}, a.planAsRunWould)
}

// planAsRunWould starts again if a check finds that Consul has newer data.
func (a *Attempt) planAsRunWould() *failure.Error {
	if err := a.prepare(); err != nil {
		return err
	}
	stale, untrusted := a.checkAsRunWould(a.Memory.Applied)
	if stale {
		return a.planAsRunWould()
	}
	a.spec.Data = a.desired.Data
	if err := a.openWithoutRepair(); err != nil {
		return err
	}
	if untrusted == nil && a.hasMissedLoss() {
		afterLoss := a.Memory.Applied
		afterLoss.Rewind = &snapshot.Rewind{}
		if stale, untrusted = a.checkAsRunWould(afterLoss); stale {
			return a.planAsRunWould()
		}
	}
	a.spec.Data, _ = a.withoutSwapped(a.desired.Data, a.heldSwap())
	questions, err := a.plan(a.newCase())
	if err != nil {
		return err
	}
	if len(a.outcome.Result.Withheld) > 0 {
		questions = append(questions, a.facts.InDoubt)
	}
	if err := a.describe(); err != nil {
		return err
	}

	plan := a.outcome.Plan
	plan.Instances, plan.Unfinished = a.desired.Roster.Standings, a.facts.DeadRun || a.Memory.HooksDue != nil
	if a.Destroy == nil { // in the order in which a run meets them
		questions = append([]*failure.Error{untrusted, a.facts.Conflict, a.facts.Tainted}, questions...)
	}
	if first := cmp.Or(questions...); first != nil {
		plan.WouldHold = first.ForTask(a.task.Name)
	}
	return nil
}

// checkAsRunWould checks the data against what was applied, which prepare does not do for a preview. If Consul has lost
// instances that a run would keep, it decides again with those. If a run would be held, it returns why. The
// preview goes on even then, so that whoever is to vouch for that data sees what it would destroy.
func (a *Attempt) checkAsRunWould(baseline snapshot.Summary) (stale bool, untrusted *failure.Error) {
	if a.Destroy != nil || baseline.Digest == "" && a.lastApplied == nil {
		return false, nil
	}
	if !a.canKeepMissing(a.reading) {
		baseline = baseline.WithData(nil)
	}
	checked := a.do(CheckTrust{Baseline: baseline, Deadline: a.now.Add(ReadLimit)})
	if checked.Stale || checked.Err.Has(failure.InputsUntrusted) {
		return checked.Stale, checked.Err
	}
	if isApproved := a.baselineBeforeApproval != nil; checked.Err == nil && !isApproved {
		a.outcome.Baseline = checked.Baseline
		a.awaitReturn(a.reading)
		a.desired = a.decide(a.seen, a.constraints)
	}
	return false, nil
}
