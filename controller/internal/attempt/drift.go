package attempt

import (
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// checkDrift plans the data that was last applied, so that whatever the plan shows is drift.
func (a *Attempt) checkDrift() *failure.Error {
	a.spec.Data = a.lastApplied
	return a.underLock(Lock{Borrow: true}, func() *failure.Error {
		if a.lastApplied != a.spec.Data { // another host has applied since
			a.outcome.NeedsRun = true
			return nil
		}
		if err := a.readSecrets(); err != nil {
			return err
		}
		err := a.openWithoutRepair()
		a.outcome.NeedsRun = a.facts.DeadRun || len(a.facts.Substitutes) > 0 || err.IsHeld()
		if err != nil || a.outcome.NeedsRun {
			return err
		}
		planned := a.doInWorkspace(Plan{Spec: a.spec, Purpose: workspace.ToCheck})
		if planned.Err != nil {
			return planned.Err
		}
		if a.outcome.Plan = planned.Plan.WithoutSecrets(); !a.outcome.Plan.Counts.Any() {
			return nil
		}
		if err := a.checkOutputsUnchanged(); err != nil {
			return err
		}
		if err := a.describe(); err != nil {
			return err
		}
		a.do(Print{a.outcome.Plan.Text})
		return nil
	})
}

// checkOutputsUnchanged follows a drift check's plan that has changes. Those may come from a dependency's new outputs, and not from
// the device. A dependency shows its intent before it changes its state, so a look after the plan misses none.
func (a *Attempt) checkOutputsUnchanged() *failure.Error {
	if !a.facts.TakesOutputs {
		return nil
	}
	read := a.do(ReadConstraints{})
	a.outcome.OutputsMayDiffer = read.Constraints.Unsettled || read.Constraints.HasNewOutputs(a.Memory.Basis)
	return read.Err
}
