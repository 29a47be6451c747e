package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep-sync/lockstep/controller/internal/machine"
	"github.com/lockstep-sync/lockstep/controller/internal/roster"
	"github.com/lockstep-sync/lockstep/driver"
	"github.com/lockstep-sync/lockstep/internal/failure"
	"github.com/lockstep-sync/lockstep/state"
)

// This file has what a job does when it can't apply the whole of its roster: it
// sets aside the instances that fail, or puts the additions in past a guard.

// maxSearches bounds how often one job halves its changes. Each finds one instance.
const maxSearches = 5

// applyRoster applies the job's outlook, or as much of it as the task's policy allows.
func (j *job) applyRoster(ctx context.Context, locked lockedState, request driver.Request) error {
	outcome, err := j.applyAllThatWorks(ctx, locked, &request, func(*driver.Request) {})
	tripped := failure.CodeOf(err) == failure.GuardTripped
	if err == nil {
		j.result.Tried = j.outlook.Digests
	} else if tripped && j.Definition.Task.AppliesAdditions() && j.Previous != nil && ctx.Err() == nil {
		err = j.applyAdditions(ctx, locked, request, outcome.Plan, err)
	}
	j.result.Quarantined = j.outlook.Roster.Timers.Quarantined
	if j.result.Omission == nil || j.result.Omission.Code.Class() != failure.Held {
		j.result.Omission = cmp.Or(j.outlook.Omission(), j.result.Omission)
	}
	j.warnOfBlindRemovals()
	return err
}

// applyAllThatWorks applies the outlook, as narrow leaves it, and again without each instance that is in the way.
func (j *job) applyAllThatWorks(ctx context.Context, locked lockedState, request *driver.Request, narrow func(*driver.Request)) (driver.Outcome, error) {
	for search := 0; ; search++ {
		request.Snapshot = *j.outlook.Data
		narrow(request)
		outcome, err := j.terraform(locked, *request)
		if err == nil || ctx.Err() != nil {
			return outcome, err
		}
		failed := j.redactor.Error(failure.From(err, failure.HostError))
		if !outcome.Started && mayBeAnInstances(failed, outcome) && j.dropTwins() {
			fmt.Fprintln(j.output, "Lockstep: trying again without the draining instances whose ID or endpoint another has taken")
			request.Review = j.reviewer(j.population())
			continue
		}
		culprits := j.findCulprits(ctx, locked, *request, outcome, failed, search >= maxSearches)
		if len(culprits) == 0 {
			return outcome, err
		}
		named := j.naming(failed, request.Snapshot.Services, culprits)
		if !j.Definition.Task.Instances.Quarantine || !j.setAside(culprits, failed, outcome, search >= maxSearches) {
			return outcome, named
		}
		fmt.Fprintf(j.output, "Lockstep: %v\nLockstep: going on without that change\n", named)
		request.Review = j.reviewerWithout(named)
	}
}

// dropTwins is for a module that may key its resources by ID or by endpoint. It reports whether the outlook had any.
func (j *job) dropTwins() bool {
	if j.around.NoTwins {
		return false
	}
	j.around.NoTwins = true
	next := j.Look(time.Now(), j.seen, j.around)
	if j.around.NoTwins = next.Digests != j.outlook.Digests; j.around.NoTwins {
		j.outlook = next
	}
	return j.around.NoTwins
}

// warnOfBlindRemovals is for a folder that is new each time, as in CI.
func (j *job) warnOfBlindRemovals() {
	if j.Previous == nil && j.result.Outcome.Counts.Destroy > 0 && (j.Definition.Task.Instances.Drain > 0 || len(j.around.Before) > 0) {
		j.log.Warn("it is not known here what the task had applied, so objects were destroyed with no drain and before its dependents ran; keep working_dir between runs")
	}
}

// applied is empty if it is not known.
func (j *job) applied() roster.Instances {
	if j.Previous == nil {
		return nil
	}
	return j.Previous.Services
}

// findCulprits returns the keys of the instances that a lasting failure comes from.
// With allTheRest, it blames every change from the first bad one on.
func (j *job) findCulprits(ctx context.Context, locked lockedState, request driver.Request, out driver.Outcome, failed *failure.Error, allTheRest bool) []string {
	applied, wanted := j.applied(), request.Snapshot.Services
	if !mayBeAnInstances(failed, out) || out.Started && failed.Code.Class() != failure.Permanent && !j.Persists {
		return nil
	}
	if failed.Code == failure.ProviderAuth && j.credentials.held.TooNew() { // a new one may work for some calls before others
		return nil
	}
	if named := roster.Blame(out.Failed, applied, wanted); out.Started || len(named) > 0 && failed.Code == failure.ModuleInvalid {
		return named // what fails only on the device, no plan can find
	}

	changes := roster.Changes(applied, wanted)
	if len(changes) == 0 {
		return nil
	}
	first, err := roster.Halve(len(changes), func(count int) (bool, error) {
		request.Snapshot.Services = roster.With(applied, wanted, changes[:count])
		j.progress.note() // since a try prints nothing
		err := locked.Try(j.interrupt, request)
		if err != nil && mayBeAnInstances(failure.From(err, failure.HostError), out) {
			return true, context.Cause(ctx)
		}
		return false, cmp.Or(err, context.Cause(ctx))
	})
	switch {
	case err != nil || first < 0:
		return nil
	case allTheRest:
		return changes[first:]
	}
	return changes[first : first+1]
}

// mayBeAnInstances reports whether a failure is of a kind that one instance's data can cause.
func mayBeAnInstances(failed *failure.Error, out driver.Outcome) bool {
	switch failed.Code {
	case failure.ModuleInvalid, failure.ApplyFailed, failure.AlreadyExists, failure.RetryNeverMatched:
		return out.Versions != nil // or else it never got as far as a plan
	case failure.ProviderAuth:
		return out.Accepted && out.Started
	}
	return false
}

func (j *job) naming(failed *failure.Error, wanted roster.Instances, culprits []string) *failure.Error {
	instance, stays := wanted[culprits[0]]
	if !stays {
		instance = j.applied()[culprits[0]]
	}
	named := *failed
	named.Message += fmt.Sprintf(" (with the instance %q of %s on %s", instance.ID, instance.Name, instance.Node)
	if len(culprits) > 1 {
		named.Message += fmt.Sprintf(", and %d more", len(culprits)-1)
	}
	named.Message += ")"
	return &named
}

// setAside quarantines instances, unless nothing shows that the module and the device work for others.
// untried marks culprits that no search has told apart.
func (j *job) setAside(culprits []string, failed *failure.Error, out driver.Outcome, untried bool) bool {
	othersWereMade := j.Progressed || j.result.Outcome.Counts.Any() || failed.Code == failure.AlreadyExists
	certain := !untried && (!out.Started || othersWereMade)
	timers := roster.Quarantine(time.Now(), j.Timers, j.seen.Data.Services, culprits, failed.Message, j.Definition.Task.Retry.Max, certain)
	others := len(roster.With(j.outlook.Data.Services, nil, culprits))

	known := !slices.ContainsFunc(culprits, func(key string) bool { return j.Timers.Quarantined[key].Error == "" })
	deviceWorks := othersWereMade || known || len(timers.Quarantined) == 1 && out.Accepted
	if others == 0 && !known || out.Started && !deviceWorks {
		return false
	}
	j.Timers = timers
	next := j.Look(time.Now(), j.seen, j.around)
	if next.Digests == j.outlook.Digests {
		return false
	}
	j.outlook = next
	return true
}

// reviewerWithout judges a plan that leaves out some instances. If it is not known
// what was applied, they may have objects, which must not go.
func (j *job) reviewerWithout(failed *failure.Error) func(*state.Plan) error {
	guards := j.reviewer(j.population())
	if j.Previous != nil {
		return guards
	}
	return func(plan *state.Plan) error {
		switch {
		case plan.Counts.Destroy > plan.Counts.Add:
			return failure.New(failure.InputInvalid, "%s", failed.Message).
				With("its last good value is not known here, and to leave it out would destroy %d objects", plan.Counts.Destroy)
		case guards == nil:
			return nil
		}
		return guards(plan)
	}
}

// applyAdditions applies all but the removals of a plan that a guard has held. The
// job then succeeds, so that the hooks run, with the hold for what is left as its omission.
func (j *job) applyAdditions(ctx context.Context, locked lockedState, whole driver.Request, held *state.Plan, reason error) error {
	kept := roster.WithoutRemovals(j.applied(), whole.Snapshot.Services)
	if len(roster.Changes(j.applied(), kept)) == 0 || len(roster.Changes(kept, whole.Snapshot.Services)) == 0 {
		return reason
	}
	fmt.Fprintln(j.output, "Lockstep: a guard holds that plan, so the additions go in alone")
	_, unapplied := j.applyAllThatWorks(ctx, locked, new(whole), func(additions *driver.Request) {
		additions.Snapshot.Services = roster.WithoutRemovals(j.applied(), additions.Snapshot.Services)
		additions.Review = j.reviewer(machine.Population{}) // min_instances is no reason to keep an instance out
	})
	class := failure.CodeOf(unapplied).Class()
	if unapplied != nil && (class == failure.Transient || class == failure.Unknown && !j.Persists) {
		return unapplied // it is tried again soon
	}

	// Whatever has come of them, somebody must be able to approve the rest.
	resources := j.NoteAdditions(held)
	whole.Snapshot, whole.Review = *j.outlook.Data, j.reviewer(j.population())
	whole.SkipRefresh = whole.SkipRefresh || j.result.Outcome.Started // what has just been made may not be readable yet
	_, err := j.terraform(locked, whole)
	if err == nil || j.result.Outcome.Plan == nil { // the guards have nothing against the rest, or were not asked
		return err
	}
	hold := j.redactor.Error(failure.From(err, failure.HostError))
	j.result.Outcome.Resources = resources
	if unapplied != nil {
		return hold.With("the additions could not go in alone: %s", failure.From(unapplied, failure.HostError).Message)
	}
	j.result.Omission = hold
	return nil
}
