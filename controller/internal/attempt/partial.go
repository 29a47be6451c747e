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

// maxSearches bounds how often one attempt halves its changes. Each finds one instance.
const maxSearches = 5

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
	if err == nil {
		o.Tried = a.desired.Digests
	} else if err.Has(failure.GuardTripped) && a.task.AppliesAdditions() && a.previous != nil && !a.facts.DeadRun && a.last.CalledOff == nil {
		err = a.applyAdditions(err)
	}
	o.Quarantined = a.desired.Roster.Timers.Quarantined
	if quarantined := a.desired.Omission(); quarantined != nil && !o.Omission.IsHeld() {
		o.Omission = quarantined
	}
	o.RemovedBlindly = a.previous == nil && o.Result.Counts.Destroy > 0 && (a.task.Instances.Drain > 0 || len(a.constraints.Before) > 0)
	return err
}

// applyWhatWorks applies a part of the roster, and again without each instance that is in the way.
func (a *Attempt) applyWhatWorks(p part) *failure.Error {
	var leftOut *failure.Error
	for search := 0; ; search++ {
		data, c := a.desired.Data, a.newCase()
		if p == additionsOnly {
			data = data.WithServices(roster.WithoutRemovals(a.applied(), data.Services))
			c.Population = guard.Population{} // min_instances is no reason to keep an instance out
		}
		if a.previous == nil {
			c.Quarantined = leftOut
		}
		err := a.apply(data, c)
		if err == nil || a.last.CalledOff != nil {
			return err
		}

		failed := failedStep{err, a.last}
		if !failed.Result.Started && a.mayBeAnInstances(failed) && a.dropReplacedDraining() {
			a.do(Print{"Lockstep: trying again without the draining instances whose ID or endpoint another has taken\n"})
			continue
		}
		culprits := a.findCulprits(failed, search >= maxSearches)
		if len(culprits) == 0 {
			return err
		}
		leftOut = a.naming(err, culprits)
		if !a.task.Instances.Quarantine || !a.quarantine(culprits, failed, search >= maxSearches) {
			return leftOut
		}
		a.do(Print{fmt.Sprintf("Lockstep: %v\nLockstep: going on without that change\n", leftOut)})
	}
}

// failedStep is why an apply has failed, with the last step that it took.
type failedStep struct {
	reason *failure.Error
	StepResult
}

// mayBeAnInstances reports whether a failure is of a kind that one instance's data can cause.
func (a *Attempt) mayBeAnInstances(failed failedStep) bool {
	switch failed.reason.Code {
	case failure.ModuleInvalid, failure.ApplyFailed, failure.AlreadyExists, failure.RetryNeverMatched:
		return a.facts.Versions != nil && !a.facts.DeadRun // or else it never got as far as a plan
	case failure.ProviderAuth: // a new credential may work for some calls before others
		return failed.Result.Failure.Accepted && failed.Result.Started && !a.tooNew
	}
	return false
}

// dropReplacedDraining is for a module that may key its resources by ID or by endpoint, and so
// can't have a draining instance beside its successor. It reports whether the roster had any.
func (a *Attempt) dropReplacedDraining() bool {
	if a.constraints.DropReplacedDraining {
		return false
	}
	a.constraints.DropReplacedDraining = true
	a.constraints.DropReplacedDraining = a.decideAgain()
	return a.constraints.DropReplacedDraining
}

// decideAgain reports whether the roster has changed.
func (a *Attempt) decideAgain() bool {
	next := a.decide(a.seen, a.constraints)
	if next.Digests == a.desired.Digests {
		return false
	}
	a.desired = next
	return true
}

// findCulprits returns the keys of the instances that a lasting failure comes from.
// With allTheRest, it blames every change from the first bad one on.
func (a *Attempt) findCulprits(failed failedStep, allTheRest bool) []string {
	applied, wanted, started := a.applied(), a.spec.Data.Services, failed.Result.Started
	if !a.mayBeAnInstances(failed) || started && failed.reason.Code.Class() != failure.Permanent && !a.Persists {
		return nil
	}
	if named := roster.Blame(failed.Result.Failure.Addresses, applied, wanted); started || len(named) > 0 && failed.reason.Has(failure.ModuleInvalid) {
		return named // what fails only on the device, no plan can find
	}

	changes := roster.Changes(applied, wanted)
	if len(changes) == 0 {
		return nil
	}
	defer func() { a.outcome.Result.Failure = failed.Result.Failure }() // the attempt's own, and not a trial's
	first, found := roster.Halve(len(changes), func(count int) (fails, known bool) {
		tried := a.count(roster.With(applied, wanted, changes[:count]))
		fails = tried.Err != nil && a.mayBeAnInstances(failedStep{tried.Err, failed.StepResult})
		return fails, tried.CalledOff == nil && (fails || tried.Err == nil)
	})
	switch {
	case !found:
		return nil
	case allTheRest:
		return changes[first:]
	}
	return changes[first : first+1]
}

// naming adds to a failure the instances that it comes from.
func (a *Attempt) naming(failed *failure.Error, culprits []string) *failure.Error {
	instance, stays := a.spec.Data.Services[culprits[0]]
	if !stays {
		instance = a.applied()[culprits[0]]
	}
	named := *failed
	named.Message += fmt.Sprintf(" (with the instance %q of %s on %s", instance.ID, instance.Name, instance.Node)
	if len(culprits) > 1 {
		named.Message += fmt.Sprintf(", and %d more", len(culprits)-1)
	}
	named.Message += ")"
	return &named
}

// quarantine sets instances aside, unless nothing shows that the module and the device work for others.
// untried marks culprits that no search has told apart.
func (a *Attempt) quarantine(culprits []string, failed failedStep, untried bool) bool {
	was, started := a.Memory.Timers, failed.Result.Started
	othersWereMade := a.Progressed || a.outcome.Result.Counts.Any() || failed.reason.Has(failure.AlreadyExists)
	certain := !untried && (!started || othersWereMade)
	timers := roster.Quarantine(a.now, was, a.seen.Data.Services, culprits, failed.reason.Message, a.task.Retry.Max, certain)
	others := len(roster.With(a.desired.Data.Services, nil, culprits))

	known := !slices.ContainsFunc(culprits, func(key string) bool { return was.Quarantined[key].Error == "" })
	deviceWorks := othersWereMade || known || len(timers.Quarantined) == 1 && failed.Result.Failure.Accepted
	if others == 0 && !known || started && !deviceWorks {
		return false
	}
	a.Memory.Timers = timers
	return a.decideAgain()
}

// applyAdditions applies all but the removals of a plan that a guard has held. The
// apply then succeeds, so that the hooks run, with the hold for what is left as its omission.
func (a *Attempt) applyAdditions(held *failure.Error) *failure.Error {
	o, whole := &a.outcome, a.desired.Data.Services
	kept := roster.WithoutRemovals(a.applied(), whole)
	if len(roster.Changes(a.applied(), kept)) == 0 || len(roster.Changes(kept, whole)) == 0 {
		return held
	}
	resources := o.Plan.Resources
	a.do(Print{"Lockstep: a guard holds that plan, so the additions go in alone\n"})
	unapplied := a.applyWhatWorks(additionsOnly)
	if unapplied != nil {
		if class := unapplied.Code.Class(); class == failure.Transient || class == failure.Unknown && !a.Persists {
			return unapplied // it is tried again soon
		}
	}

	// Whatever has come of them, somebody must be able to approve the rest.
	o.Resources = resources
	a.options.SkipRefresh = a.options.SkipRefresh || o.Result.Started // what has just been made may not be readable yet
	switch rest := a.apply(a.desired.Data, a.newCase()); {
	case rest == nil, o.Plan == nil: // the guards have nothing against the rest, or were not asked
		return rest
	case unapplied != nil:
		return rest.With("the additions could not go in alone: %s", unapplied.Message)
	default:
		o.Omission = rest
		return nil
	}
}
