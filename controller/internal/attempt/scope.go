package attempt

import (
	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver/workspace"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// This file has an attempt's part in refresh = "after". Its first plan may read only what it
// changes. Whatever goes wrong with that, or needs a person, is settled by a whole plan.

// fewObjects add nothing that can be measured to a plan, so to put their reads off would only cost a second one.
const fewObjects = 5

// scope returns nil unless the next plan may read only what it changes.
func (a *Attempt) scope(c guard.Case) *workspace.Scope {
	was, now, device := a.Memory.Basis, a.outcome.Basis, a.Memory.Device
	switch {
	case !a.Refresh.After, a.Refresh.isDue(a.now), a.options.SkipRefresh, a.repaired, a.facts.Restored:
		return nil
	case a.lastApplied == nil, a.facts.Objects <= fewObjects && !a.Refresh.IsSlow:
		return nil
	case now.Definition != was.Definition || a.facts.Versions == nil || a.facts.Versions.ID != was.Versions:
		return nil
	case c.HasPolicy(), a.task.Guard.RequireApproval, len(a.Approvals) > 0: // they are shown the whole device
		return nil
	}
	applied, wanted := a.appliedInstances(), a.spec.Data.Services
	changes := roster.Changes(applied, wanted)
	hasSameOutputs := !a.facts.TakesOutputs || now.Dependencies == was.Dependencies && !now.Unsettled && !was.Unsettled
	onlyInstances := now.Rest == was.Rest && hasSameOutputs
	switch drifted := a.Refresh.Drifted; {
	case len(drifted) > 0 && len(changes) == 0 && onlyInstances:
		return &workspace.Scope{Drifted: drifted}
	case len(drifted) > 0, device.Untraced, len(device.Touched) > 0: // so the state is not known to be that of the last success
		return nil
	}
	return &workspace.Scope{Before: roster.WithChanges(nil, applied, changes), After: roster.WithChanges(nil, wanted, changes), OnlyInstances: onlyInstances && len(changes) > 0}
}

// needsWholePlan reports whether a plan with a scope has ended in a way that the scope may have caused, or that a person is to judge.
func (a *Attempt) needsWholePlan(err *failure.Error) bool {
	if result := a.outcome.Result; a.options.Scope == nil || !result.Scoped || result.Started {
		return false
	}
	return err.IsHeld() || a.lastStep.CalledOff == nil && (err.Has(failure.ModuleInvalid) || err.Has(failure.ApplyFailed))
}
