package controller

import (
	"cmp"
	"context"
	"fmt"
	"io"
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
	outcome, err := j.terraform(locked, request)
	request.MayRefetch = false // these are for the first apply alone
	if outcome.Upgraded {
		request.Upgrade = nil
	}
	for search := 0; err != nil && ctx.Err() == nil; search++ {
		failed := j.redactor.Error(failure.From(err, failure.HostError))
		culprits := j.findCulprits(ctx, locked, request, outcome, failed, search >= maxSearches)
		if len(culprits) == 0 {
			break
		}
		failed = j.naming(failed, culprits)
		if !j.Definition.Task.Instances.Quarantine || !j.setAside(culprits, err, outcome) {
			return failed
		}
		fmt.Fprintf(j.output, "Lockstep: %v\nLockstep: going on without that change\n", failed)
		request.Snapshot, request.Review = *j.outlook.Data, j.reviewerWithout(failed)
		outcome, err = j.terraform(locked, request)
	}
	j.result.Snapshot, j.result.Quarantined = j.outlook.Data, j.outlook.Roster.Timers.Quarantined
	j.result.Omission = cmp.Or(j.outlook.Omission(), j.result.Omission)
	if err == nil {
		j.result.Tried = j.outlook.Digests
	}
	if failure.CodeOf(err) == failure.GuardTripped && j.Definition.Task.AppliesAdditions() && j.Previous != nil && ctx.Err() == nil {
		return j.applyAdditions(locked, request, outcome.Plan, err)
	}
	return err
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
	if named := roster.Blame(out.Failed, applied, wanted); out.Started || len(named) > 0 && failed.Code == failure.ModuleInvalid {
		return named // what fails only on the device, no plan can find
	}

	changes := roster.Changes(applied, wanted)
	if len(changes) == 0 {
		return nil
	}
	first, err := roster.Halve(len(changes), func(count int) (bool, error) {
		request.Snapshot.Services = roster.With(applied, wanted, changes[:count])
		var err error
		j.watchProgress(func(io.Writer) { err = locked.Try(j.interrupt, request) })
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

func (j *job) naming(failed *failure.Error, culprits []string) *failure.Error {
	instance, stays := j.outlook.Data.Services[culprits[0]]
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
func (j *job) setAside(culprits []string, cause error, out driver.Outcome) bool {
	failed, was := j.redactor.Error(failure.From(cause, failure.HostError)), j.Timers.Quarantined
	timers := roster.Quarantine(j.Timers, j.seen.Data.Services, culprits, failed.Message, time.Now().Add(j.Definition.Task.Retry.Max))
	others := len(roster.With(j.outlook.Data.Services, nil, culprits))

	known := !slices.ContainsFunc(culprits, func(key string) bool { return was[key].Error == "" })
	deviceWorks := j.Progressed || j.result.Outcome.Counts.Any() || known || failed.Code == failure.AlreadyExists ||
		len(timers.Quarantined) == 1 && out.Accepted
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
func (j *job) applyAdditions(locked lockedState, whole driver.Request, held *state.Plan, reason error) error {
	additions := whole
	additions.Snapshot.Services = roster.WithoutRemovals(j.applied(), whole.Snapshot.Services)
	additions.Review = j.reviewer(machine.Population{}) // min_instances is no reason to keep an instance out
	if len(roster.Changes(j.applied(), additions.Snapshot.Services)) == 0 || len(roster.Changes(additions.Snapshot.Services, whole.Snapshot.Services)) == 0 {
		return reason
	}
	fmt.Fprintln(j.output, "Lockstep: a guard holds that plan, so the additions go in alone")
	if _, err := j.terraform(locked, additions); failure.CodeOf(err).Class() == failure.Held {
		j.result.Outcome.Plan = held
		return reason
	} else if err != nil {
		return err
	}
	j.result.Snapshot = &additions.Snapshot

	resources := j.NoteAdditions(held)
	whole.SkipRefresh = true // what has just been made may not be readable yet
	_, err := j.terraform(locked, whole)
	switch {
	case err == nil: // the guards have nothing against the rest
		j.result.Snapshot = &whole.Snapshot
	case j.result.Outcome.Plan == nil:
		return err
	default:
		j.result.Omission, j.result.Outcome.Resources = j.redactor.Error(failure.From(err, failure.HostError)), resources
	}
	return nil
}
