package attempt

import (
	"cmp"

	"github.com/lockstep-sync/lockstep/internal/failure"
)

// preview makes the plan that a run would, and notes in it why a run would not apply it.
func (a *Attempt) preview() *failure.Error {
	return a.underLock(Lock{}, func() *failure.Error {
		if err := a.prepare(); err != nil {
			return err
		}
		untrusted := a.wouldDistrust()
		a.spec.Data = a.desired.Data
		if err := a.openAsItIs(); err != nil {
			return err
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
			questions = append([]*failure.Error{untrusted, a.facts.Conflict, a.facts.Tainted}, questions...)
		}
		if first := cmp.Or(questions...); first != nil {
			plan.WouldHold = first.ForTask(a.task.Name)
		}
		return nil
	})
}

// wouldDistrust returns why a run, which remembers what it has applied, would not take data that a new host does.
// The preview goes on, so that whoever is to vouch for that data sees what it would destroy.
func (a *Attempt) wouldDistrust() *failure.Error {
	if a.Destroy != nil || a.Memory.Applied.Digest == "" {
		return nil
	}
	if err := a.do(CheckTrust{Baseline: a.Memory.Applied, Deadline: a.now.Add(ReadLimit)}).Err; err.Has(failure.InputsUntrusted) {
		return err
	}
	return nil
}
