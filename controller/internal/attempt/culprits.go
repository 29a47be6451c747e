package attempt

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep-sync/lockstep/controller/internal/guard"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file finds the instances that a lasting failure comes from: by the addresses of the
// failed resources, by planning a part of the changes, or by applying a part of them.

const (
	// maxSearches bounds how often one attempt halves its changes. Each finds one instance.
	maxSearches = 5
	// maxTrials bounds the applies of parts in one attempt. If the first half all fail, the fault is not an instance's.
	maxTrials = 24
)

// failedStep is why an apply has failed, with the last step that it took.
type failedStep struct {
	reason *failure.Error
	StepResult
}

// culprits are the keys of the instances that a failure comes from.
type culprits struct {
	keys    []string
	guessed bool // they have not been told apart from other changes, or from a fault of the whole device
}

// instanceMayCause reports whether a failure is of a kind that one instance's data can cause.
func (a *Attempt) instanceMayCause(failed failedStep) bool {
	switch failed.reason.Code {
	case failure.ModuleInvalid, failure.ApplyFailed, failure.AlreadyExists, failure.RetryNeverMatched:
		return a.facts.Versions != nil && !a.facts.DeadRun // or else it never got as far as a plan
	case failure.ProviderAuth: // a new credential may work for some calls before others
		return failed.Result.Failure.Accepted && failed.Result.Started && !a.credentialTooNew
	}
	return false
}

// isLastingInstanceFailure is instanceMayCause, for a failure that a plain retry will not mend.
func (a *Attempt) isLastingInstanceFailure(failed failedStep) bool {
	return a.instanceMayCause(failed) && (!failed.Result.Started || failed.reason.Code.Class() == failure.Permanent || a.UnknownIsLasting)
}

// wasRefused reports whether an apply has failed so that no resource with many instances can have taken its changes,
// and the instances whose own resources it has changed.
func (a *Attempt) wasRefused(done StepResult) (changed []string, refused bool) {
	if done.Err == nil || !a.instanceMayCause(failedStep{done.Err, done}) {
		return nil, false
	}
	made := state.Plan{Changes: done.Result.Changes, Counts: done.Result.Counts}
	return roster.Trace(made.Addresses(), a.appliedInstances(), a.spec.Data.Services)
}

// findCulprits finds the instances for which the spec's data has failed. With allTheRest, a search by plans blames
// every change from the first bad one on.
func (a *Attempt) findCulprits(failed failedStep, c guard.Case, allTheRest bool) culprits {
	data, started := a.spec.Data, failed.Result.Started
	named := roster.Blame(failed.Result.Failure.Addresses, a.appliedInstances(), data.Services)
	changes := roster.Changes(a.appliedInstances(), data.Services)
	if len(changes) == 0 || len(named) > 0 && (started || failed.reason.Has(failure.ModuleInvalid)) {
		return culprits{named, allTheRest}
	}

	defer func() { a.spec.Data, a.outcome.Result.Failure = data, failed.Result.Failure }() // the attempt's own, and not a trial's
	switch {
	case !started:
		return a.searchByPlans(changes, failed, allTheRest)
	case a.task.Instances.Quarantine && (a.lastApplied != nil || a.Memory.Device.BeganEmpty):
		return a.searchByApplies(changes, c)
	}
	return culprits{}
}

func (a *Attempt) searchByPlans(changes []string, failed failedStep, allTheRest bool) culprits {
	wanted := a.spec.Data.Services
	first, found := roster.Bisect(len(changes), func(count int) (fails, known bool) {
		tried := a.planFromState(roster.WithChanges(a.appliedInstances(), wanted, changes[:count]))
		fails = tried.Err != nil && a.instanceMayCause(failedStep{tried.Err, failed.StepResult})
		return fails, tried.CalledOff == nil && (fails || tried.Err == nil)
	})
	switch {
	case !found:
		return culprits{}
	case allTheRest:
		return culprits{changes[first:], true}
	}
	return culprits{keys: changes[first : first+1]}
}

// searchByApplies finds the culprits in a resource with many instances, such as one list, which only the device refuses.
// It applies the changes in ever smaller groups, and each that the device takes stays.
func (a *Attempt) searchByApplies(changes []string, c guard.Case) (found culprits) {
	if len(changes) == 1 {
		return culprits{changes, true}
	}
	a.do(Print{"Lockstep: the device has refused that, so the changes are tried in parts\n"})
	a.wholePlan, a.options.SkipRefresh = cmp.Or(a.wholePlan, a.latestPlan), a.desired.Gate != nil
	data, whole, taken, takesAny := a.spec.Data, c.Population, roster.SearchBase(a.Memory.Device, a.appliedInstances(), a.spec.Data.Services), false
	triesAll := true
	groups := roster.SplitChanges(a.Memory.Device, changes, data.Services)
	for ; len(groups) > 0 && a.trials < maxTrials && (takesAny || a.trials < maxTrials/2); a.trials++ {
		group := groups[0]
		groups = groups[1:]
		trial := roster.WithChanges(taken, data.Services, group)
		c.Population.Instances = min(whole.Instances, countServing(trial))
		switch err := a.apply(data.WithServices(trial), c); {
		case a.lastStep.CalledOff != nil:
			return culprits{}
		case err == nil, err == a.facts.InDoubt: // which keeps back only other resources
			taken, takesAny = trial, takesAny || a.lastStep.Result.Counts.Any()
		case err.IsHeld(), err.Has(failure.ModuleInvalid): // this part can't go in without the rest
			triesAll = false
		case !a.lastStep.Result.Started || !a.isLastingInstanceFailure(failedStep{err, a.lastStep}):
			return culprits{}
		case len(group) == 1:
			found.keys = append(found.keys, group[0])
		default:
			groups = append(roster.SplitChanges(a.Memory.Device, group, data.Services), groups...)
		}
	}
	found = culprits{slices.Concat(found.keys, slices.Concat(groups...)), len(groups) > 0 || !takesAny}
	hadAllOthers := triesAll && len(found.keys) == 1 // which is as if there were only that change
	if !takesAny && !hadAllOthers && !a.wereQuarantined(found.keys) {
		return culprits{}
	}
	return found
}

// withInstanceNames adds to a failure the instances that it comes from.
func (a *Attempt) withInstanceNames(failed *failure.Error, keys []string) *failure.Error {
	instance, stays := a.spec.Data.Services[keys[0]]
	if !stays {
		instance = a.appliedInstances()[keys[0]]
	}
	named := *failed
	named.Message += fmt.Sprintf(" (with the instance %q of %s on %s", instance.ID, instance.Name, instance.Node)
	if len(keys) > 1 {
		named.Message += fmt.Sprintf(", and %d more", len(keys)-1)
	}
	named.Message += ")"
	return &named
}
