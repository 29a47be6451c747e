package attempt

import (
	"cmp"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// preview makes the plan that a run would, and notes in it why a run would not apply it.
func (a *Attempt) preview() *failure.Error {
	return a.underLock(Lock{}, a.planAsRunWould)
}

func (a *Attempt) planAsRunWould() *failure.Error {
	if err := a.prepare(); err != nil {
		return err
	}
	a.spec.Data, _ = a.withoutSwapped(a.desired.Data)
	if err := a.openWithoutRepair(); err != nil {
		return err
	}
	if a.untrusted == nil && a.hasMissedLoss() {
		a.suspectLoss()
		return a.planAsRunWould()
	}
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
		questions = append([]*failure.Error{a.untrusted, a.facts.Conflict, a.facts.Tainted}, questions...)
	}
	if first := cmp.Or(questions...); first != nil {
		plan.WouldHold = first.ForTask(a.task.Name)
	}
	return nil
}
