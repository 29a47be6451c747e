package attempt

import (
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
)

// This file has what an attempt does when it can't apply the whole of its roster: it
// sets aside the instances that fail, or puts the additions in past a guard.

// part is how much of the roster an apply is for.
type part int

const (
	wholeRoster part = iota
	additionsOnly
)

// applyRoster applies the roster, or as much of it as the task's policy allows.
func (a *Attempt) applyRoster() *failure.Error {
	o := &a.outcome
	err := a.applyWhatWorks(wholeRoster)
	if err == nil || err.IsHeld() {
		o.Tried = a.desired.Digests
	}
	if err.Has(failure.GuardTripped) && a.task.AppliesAdditions() && a.lastApplied != nil && !a.facts.DeadRun && a.lastStep.CalledOff == nil {
		err = a.applyAdditions(err)
	}
	o.Timers = a.desired.Roster.Timers
	if err == nil {
		o.Timers = roster.EndEvictions(o.Timers, o.Snapshot.Services, a.seen.Data.Services)
	}
	if err == nil || a.withheldInstances != nil {
		a.checkDrains()
	}
	a.markCreatesInDoubt(err == nil)
	if quarantined := a.desired.Omission(); quarantined != nil && !o.Omission.IsHeld() {
		o.Omission = quarantined
	}
	o.RemovedBlindly = a.lastApplied == nil && o.Result.Counts.Destroy > 0 && (a.task.Instances.Drain > 0 || len(a.constraints.Dependents) > 0)
	return err
}

// applyWhatWorks applies a part of the roster, and again without each instance that is in the way.
func (a *Attempt) applyWhatWorks(p part) *failure.Error {
	var leftOut *failure.Error
	for searches := 0; ; {
		data, c := a.desired.Data, a.newCase()
		if p == additionsOnly {
			data = data.WithServices(a.withoutRemovals())
			c.Population = guard.Population{} // min_instances is no reason to keep an instance out
		}
		if a.lastApplied == nil {
			c.Quarantined = leftOut
		}
		err := a.applyAfterSwap(data, c)
		failed := failedStep{err, a.lastStep}
		switch {
		case err == nil || a.lastStep.CalledOff != nil:
			return err
		case err.Has(failure.ObjectInUse) && a.awaitObjects(failed):
			a.do(Print{fmt.Sprintf("Lockstep: %v\nLockstep: going on without that change\n", err)})
			continue
		case err.Has(failure.EventualConsistency) && a.LagIsLasting && failed.Result.Started: // "in use" may be meant for good
			if !a.removeObstacles(roster.Blame(failed.Result.Failure.Addresses, a.appliedInstances(), data.Services), failed) {
				return err
			}
			continue
		case !a.isLastingInstanceFailure(failed):
			return err
		case !failed.Result.Started && a.evictByPlan(), err.Has(failure.ModuleInvalid) && a.moveAtOnce():
			continue
		}

		found := a.findCulprits(failed, c, searches >= maxSearches)
		if a.removeObstacles(found.keys, failed) {
			continue
		}
		searches++
		if len(found.keys) == 0 {
			return err
		}
		leftOut = a.withInstanceNames(err, found.keys)
		if !a.task.Instances.Quarantine || !a.quarantine(found, failed) {
			return leftOut
		}
		a.do(Print{fmt.Sprintf("Lockstep: %v\nLockstep: going on without that change\n", leftOut)})
	}
}

// awaitObjects leaves out the instances whose objects another task still has. It reports whether it could tell which.
func (a *Attempt) awaitObjects(failed failedStep) bool {
	keys := roster.Blame(failed.Result.Failure.Addresses, a.appliedInstances(), a.spec.Data.Services)
	a.Memory.Timers = roster.AwaitObjects(a.now, a.Memory.Timers, a.seen.Data.Services, keys, failed.reason.Message)
	return len(keys) > 0 && a.decideAgain()
}

// decideAgain reports whether the roster has changed. Time stands still for it: a freeze that has begun since lets
// the run finish, and a wait that has ended is for the next, which first shows the other tasks what it intends.
func (a *Attempt) decideAgain() bool {
	next := roster.Decide(a.decidedAt, a.Definition, a.Memory, a.seen, a.constraints, a.Roster)
	evictsMore := len(next.Roster.Timers.Evicted) > len(a.desired.Roster.Timers.Evicted) // a task that takes its instances as Consul has them has no digest of its roster
	if next.Digests == a.desired.Digests && !evictsMore {
		return false
	}
	a.desired = next
	return true
}

// quarantine sets instances aside, unless nothing shows that the module and the device work for others.
func (a *Attempt) quarantine(found culprits, failed failedStep) bool {
	started := failed.Result.Started
	othersWereMade := a.Progressed || a.outcome.Result.Counts.Any() || a.wereSingledOut(failed.Result.Failure.Addresses) || failed.reason.Has(failure.AlreadyExists)
	certain := !found.guessed && (!started || othersWereMade)
	timers := roster.Quarantine(a.now, a.Memory.Timers, a.seen.Data.Services, found.keys, roster.Failure{Text: failed.reason.WithDetail(), Run: a.RunID}, a.task.Retry.Max, certain)
	others := len(roster.WithChanges(a.desired.Data.Services, nil, found.keys))

	known := a.wereQuarantined(found.keys)
	deviceWorks := othersWereMade || known || failed.Result.Failure.Accepted && (len(timers.Quarantined) == 1 || a.hasOtherChanges(found, failed))
	if others == 0 && !known || started && !deviceWorks {
		return false
	}
	a.Memory.Timers = timers
	return a.decideAgain()
}

// hasOtherChanges reports whether the device has some instance's change already, from a run that did not succeed.
// Only the culprits keep that from counting as applied, and no later run would make anything to show that the device works.
func (a *Attempt) hasOtherChanges(found culprits, failed failedStep) bool {
	applied, wanted := a.appliedInstances(), a.spec.Data.Services
	unfinished, _ := roster.Trace(failed.Result.Failure.Unfinished, applied, wanted)
	isDone := func(key string) bool { return !slices.Contains(unfinished, key) && !slices.Contains(found.keys, key) }
	return a.lastApplied != nil && len(unfinished) > 0 && slices.ContainsFunc(roster.Changes(applied, wanted), isDone)
}

func (a *Attempt) wereSingledOut(addresses []string) bool {
	return len(addresses) > 0 && !slices.ContainsFunc(addresses, func(address string) bool { return address == "" || !slices.Contains(a.SingledOut, address) })
}

func (a *Attempt) wereQuarantined(keys []string) bool {
	return !slices.ContainsFunc(keys, func(key string) bool { return a.Memory.Timers.Quarantined[key].Error == "" })
}

// withoutRemovals returns the roster with each instance as it was that would leave or drain, if only for a swap.
func (a *Attempt) withoutRemovals() roster.Instances {
	applied, data := roster.WithChanges(a.appliedInstances(), nil, a.goneAlready), a.desired.Data
	return roster.WithChanges(roster.WithoutRemovals(applied, data.Services), applied, a.swappedIn(data))
}

// applyAdditions applies all but the removals of a plan that a guard has held. The
// apply then succeeds, so that the hooks run, with the hold for what is left as its omission.
func (a *Attempt) applyAdditions(held *failure.Error) *failure.Error {
	o, whole := &a.outcome, a.desired.Data.Services
	a.goneAlready = roster.GoneAlready(a.Memory.Device, o.Plan.Addresses(), a.appliedInstances(), whole)
	kept := a.withoutRemovals()
	addsNothing := len(roster.Changes(a.appliedInstances(), kept)) == len(a.goneAlready)
	if addsNothing || len(roster.Changes(kept, whole)) == 0 {
		return held
	}
	resources := o.Plan.Resources
	a.do(Print{"Lockstep: a guard holds that plan, so the additions go in alone\n"})
	unapplied := a.applyWhatWorks(additionsOnly)
	if unapplied != nil {
		if class := unapplied.Code.Class(); class == failure.Transient || class == failure.Unknown && !a.UnknownIsLasting {
			return unapplied // it is tried again soon
		}
	}

	// Whatever has come of them, somebody must be able to approve the rest.
	o.Resources = resources
	a.options.SkipRefresh = a.options.SkipRefresh || o.Result.Started // what has just been made may not be readable yet
	switch rest := a.applyAfterSwap(a.desired.Data, a.newCase()); {
	case rest == nil, o.Plan == nil: // the guards have nothing against the rest, or were not asked
		return rest
	case unapplied != nil:
		return rest.With("the additions could not go in alone: %s", unapplied.Message)
	default:
		o.Omission = rest
		return nil
	}
}
